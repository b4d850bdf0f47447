#pragma once

#include <optional>

#include "cli/explain/findings.h"

namespace nccl_gate {

// For a job in which all ranks but one, or but those of one host, have waited.
std::optional<LogFinding> FindSilentRanks(const LogDigest& digest, const Job& job);

}  // namespace nccl_gate
