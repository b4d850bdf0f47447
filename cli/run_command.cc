#include "cli/run_command.h"

#include <dlfcn.h>

#include "cli/common/exit_status.h"
#include "cli/common/find_nccl.h"
#include "cli/common/hand_down.h"
#include "cli/common/launch.h"
#include "cli/common/program_command.h"
#include "cli/common/status_macros.h"
#include "cli/common/wrapper_choice.h"
#include "core/base/install_tree.h"
#include "core/base/log.h"
#include "core/settings/variables.h"

namespace nccl_gate::cli {
namespace {

// As in a shell.
constexpr int kExitCannotExecute = 126;
constexpr int kExitNotFound = 127;

// Programs that open NCCL themselves get past a preloaded library.
void AddOtherWaysIn(const Wrapper& wrapper, EnvironmentChanges& changes) {
  const auto unless_set = [&](const char* name, const std::string& library) {
    if (Variable(name).empty()) changes[name] = library;
  };
  unless_set("VLLM_NCCL_SO_PATH", wrapper.linked);
  unless_set("SGLANG_NCCL_SO_PATH", wrapper.linked);
  // NCCL takes one env plugin, and loads one of this name unasked.
  if (dlopen("libnccl-env.so", RTLD_LAZY) == nullptr) {
    unless_set("NCCL_ENV_PLUGIN", InstalledPath("lib/libnccl-env-gate.so"));
  }
}

// False if the mode strict refuses.
bool AdaptProgram(const Machine& handed_down, std::vector<std::string>& command,
                  EnvironmentChanges& changes) {
  ProgramCommand program(command);
  const ProgramPlan plan = program.Plan(
      program.is_server() ? MachineFor(program.program()) : handed_down, ModeFromEnvironment());
  bool may_start = true;
  for (const ProgramChange& change : plan.changes) {
    Log(change.Line());
    may_start &= change.action != ProgramAction::kRefuse;
    if (change.action != ProgramAction::kApply) continue;
    for (const auto& [name, value] : change.variables) changes[name] = value;
    if (change.turns_off == nullptr) continue;
    if (change.turns_off->kind == SwitchKind::kVariable) {
      changes[std::string(change.turns_off->name)] = "0";
    } else {
      program.TurnOff(*change.turns_off);
    }
  }
  command = program.command();
  return may_start;
}

}  // namespace

absl::StatusOr<int> Run(std::vector<std::string> command) {
  if (command.empty())
    return absl::InvalidArgumentError("no command; usage: nccl-gate run -- COMMAND...");
  const bool is_on = ModeFromEnvironment() != Mode::kOff;
  std::vector<std::string> libraries;
  const Wrapper wrapper = is_on ? WrapperForJobs() : Wrapper();
  if (is_on) libraries.push_back(wrapper.preloaded);
  if (!Variable("NCCL_GATE_LIBRARY").empty()) {
    ASSIGN_OR_RETURN(libraries.emplace_back(), FindNccl());
  }
  ASSIGN_OR_RETURN(EnvironmentChanges changes,
                   libraries.empty() ? EnvironmentChanges() : Preload(libraries));
  if (is_on) {
    AddOtherWaysIn(wrapper, changes);
    if (!AdaptProgram(HandDownFacts(changes), command, changes)) {
      Log("not starting the program, because the mode is strict");
      return kExitCannotWork;
    }
  }
  const absl::Status error = ReplaceThisProcess({std::move(command), changes});
  Log(error.message());
  return absl::IsNotFound(error) ? kExitNotFound : kExitCannotExecute;
}

}  // namespace nccl_gate::cli
