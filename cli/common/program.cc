#include "cli/common/program.h"

#include <cstdlib>

#include "cli/common/installed_frameworks.h"
#include "core/policy/framework_needs.h"
#include "core/policy/policy.h"
#include "core/settings/settings_reader.h"

namespace nccl_gate::cli {

Program ProgramFromEnvironment() {
  Program program{.skipped = SkipsIn(ReadUserSettings(0)).causes};
  for (const char* name : kProgramVariables) {
    if (const char* value = std::getenv(name)) program.variables[name] = value;
  }
  return program;
}

ProgramPlan PlanAnyProgram(const Machine& machine, const std::string& command, Mode mode) {
  Program program = ProgramFromEnvironment();
  if (FindLack(machine, {}, need::kVirtualMemory)) program.jax = ExamineJax(command);
  return PlanProgram(machine, program, mode);
}

}  // namespace nccl_gate::cli
