// What the gate says when NCCL fails or keeps waiting.
#pragma once

#include <chrono>
#include <string>
#include <string_view>
#include <vector>

#include "core/report/report.h"

namespace nccl_gate {

// `report` is null before the first communicator. The lines are for the log.
std::vector<std::string> ExplainFailure(const Report* report, std::string_view last_warning);

std::string ExplainWait(const Report& report, std::chrono::milliseconds waited, int ranks);

}  // namespace nccl_gate
