// What the environment and a plugin's request say of a program that is about to start.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "core/policy/framework_plan.h"

namespace nccl_gate::cli {

Program ProgramFromEnvironment();

// For what `command` may do whatever it is: use PyTorch's allocators, or JAX.
ProgramPlan PlanAnyProgram(const Machine& machine, const std::string& command, Mode mode);

// The value of `plan --program`: a JSON object, which docs/frameworks.md describes.
absl::StatusOr<Program> ProgramFromJson(const std::string& text);

}  // namespace nccl_gate::cli
