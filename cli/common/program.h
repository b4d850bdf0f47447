// What this process's environment says of a program that is about to start.
#pragma once

#include <string>

#include "core/policy/framework_plan.h"

namespace nccl_gate::cli {

Program ProgramFromEnvironment();

// For what `command` may do whatever it is: use PyTorch's allocators, or JAX.
ProgramPlan PlanAnyProgram(const Machine& machine, const std::string& command, Mode mode);

}  // namespace nccl_gate::cli
