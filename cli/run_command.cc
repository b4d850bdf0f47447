#include "cli/run_command.h"

#include <dlfcn.h>

#include "cli/common/exit_status.h"
#include "cli/common/launch.h"
#include "cli/common/library_search.h"
#include "cli/common/program.h"
#include "core/base/install_tree.h"
#include "core/base/log.h"
#include "core/base/status_macros.h"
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

// vLLM and SGLang load every plugin on Python's path, unless a variable lists those to load.
void AddFrameworkPlugins(EnvironmentChanges& changes) {
  changes["PYTHONPATH"] =
      JoinPaths(InstalledPath("share/nccl-gate/python"), Variable("PYTHONPATH"));
  for (const char* name : {"VLLM_PLUGINS", "SGLANG_PLUGINS"}) {
    const char* listed = std::getenv(name);
    // To vLLM an empty list means no plugin, and to SGLang all.
    if (listed != nullptr && (*listed != '\0' || name == std::string_view("VLLM_PLUGINS")))
      changes[name] = std::string(listed) + ",nccl_gate";
  }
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
    AddFrameworkPlugins(changes);
    const Machine machine = HandDownFacts(changes);
    for (const ProgramChange& change :
         PlanAnyProgram(machine, command[0], ModeFromEnvironment()).changes) {
      Log(change.Line());
      if (change.action != ProgramAction::kApply) continue;
      for (const auto& [name, value] : change.variables) changes[name] = value;
    }
  }
  const absl::Status error = ReplaceThisProcess({std::move(command), changes});
  Log(error.message());
  return absl::IsNotFound(error) ? kExitNotFound : kExitCannotExecute;
}

}  // namespace nccl_gate::cli
