#pragma once

#include <optional>

#include "cli/explain/findings.h"
#include "cli/explain/rank_positions.h"

namespace nccl_gate {

// For a group in which some ranks wait in a collective that others have left behind.
std::optional<LogFinding> FindRanksOutOfStep(const std::map<std::string, GroupPositions>& groups);

}  // namespace nccl_gate
