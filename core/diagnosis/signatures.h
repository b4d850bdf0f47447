#pragma once

#include <optional>
#include <string_view>

#include "core/report/cause.h"

namespace nccl_gate {

// The cause that one NCCL warning shows by itself, if any. `warning` is the text that
// ncclGetLastError returns, which has no file and line.
std::optional<Cause> CauseOfWarning(std::string_view warning);

}  // namespace nccl_gate
