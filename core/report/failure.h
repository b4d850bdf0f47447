// What the gate says when NCCL fails or keeps waiting.
#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/report/report.h"
#include "core/settings/user_settings.h"

namespace nccl_gate {

// A finding that is still in force.
std::optional<Finding> StandingProblem(const Report& report);

// The finding that fits NCCL's last warning, or else the standing problem.
std::optional<Finding> ProbableCause(const Report* report, std::string_view last_warning);

// `report` is null before the first communicator. `job_problem` is what the roll call has found.
// The lines are for the log.
std::vector<std::string> ExplainFailure(const Report* report, std::string_view last_warning,
                                        const std::optional<Finding>& job_problem = {});

std::string ExplainWait(const Report& report, std::chrono::milliseconds waited, int ranks,
                        bool all_came);

// One line for the log. There must be some.
std::string DescribeUntried(const std::vector<Unchecked>& untried);

// Logs one line if NCCL_GATE_SKIP has an id that is no cause.
void NameUnknownSkips(const UserSettings& user);

}  // namespace nccl_gate
