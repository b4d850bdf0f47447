#pragma once

#include "cli/explain/findings.h"

namespace nccl_gate {

// Adds `program-error` if an exception of the program's own came before all other failures.
void BlameProgram(const LogDigest& digest, const Job& job, Findings& findings);

}  // namespace nccl_gate
