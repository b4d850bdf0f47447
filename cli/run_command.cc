#include <dlfcn.h>
#include <fcntl.h>

#include <CLI/CLI.hpp>

#include "cli/command.h"
#include "cli/find_nccl.h"
#include "cli/launch.h"
#include "core/base/file.h"
#include "core/base/install_tree.h"
#include "core/base/log.h"
#include "core/base/variables.h"
#include "core/diagnosis/settings_reader.h"
#include "core/policy/policy.h"
#include "core/probe/verdict.h"

namespace nccl_gate::cli {
namespace {

// As in a shell.
constexpr int kExitCannotExecute = 126;
constexpr int kExitNotFound = 127;

// Programs that open NCCL themselves get past a preloaded library.
void AddOtherWaysIn(EnvironmentChanges& changes) {
  const auto unless_set = [&](const char* name, const char* library) {
    if (Variable(name).empty()) changes[name] = InstalledPath(library);
  };
  unless_set("VLLM_NCCL_SO_PATH", "lib/libnccl-gate.so");
  unless_set("SGLANG_NCCL_SO_PATH", "lib/libnccl-gate.so");
  // NCCL takes one env plugin, and loads one of this name unasked.
  if (dlopen("libnccl-env.so", RTLD_LAZY) == nullptr) {
    unless_set("NCCL_ENV_PLUGIN", "lib/libnccl-env-gate.so");
  }
}

// Here the GPUs are all visible and still idle, which they may not be for a rank.
void HandDownVerdict(EnvironmentChanges& changes) {
  // The program may yet raise NCCL_P2P_LEVEL, so pairs beyond NCCL's default reach are tried too.
  SharedVerdict verdict =
      HostVerdict(ScopeOf(ReadUserSettings(0), /*crosses_host_bridges_by_default=*/true));
  // A launcher may see no GPU although its ranks do.
  if (!verdict.machine.driver.works()) return;
  std::string facts = ValueToHandDown(verdict.machine);
  if (facts.size() < kArgumentLimit) changes[kInheritedFactsVariable] = std::move(facts);
  // The program keeps the lease, so that ranks started by another `run` get the same verdict.
  if (verdict.lease) fcntl(verdict.lease.Release(), F_SETFD, 0);
}

int Run(std::vector<std::string> command) {
  const bool is_on = ModeFromEnvironment() != Mode::kOff;
  std::vector<std::string> libraries;
  if (is_on) libraries.push_back(InstalledPath("lib/libnccl-gate-preload.so"));
  if (!Variable(kLibraryVariable).empty()) {
    const absl::StatusOr<std::string> nccl = FindNccl();
    if (!nccl.ok()) return FailInput(nccl.status());
    libraries.push_back(*nccl);
  }
  absl::StatusOr<EnvironmentChanges> changes =
      libraries.empty() ? EnvironmentChanges() : Preload(libraries);
  if (!changes.ok()) return FailInput(changes.status());
  if (is_on) {
    AddOtherWaysIn(*changes);
    HandDownVerdict(*changes);
  }
  const absl::Status error = ReplaceThisProcess({std::move(command), *changes});
  Log(error.message());
  return absl::IsNotFound(error) ? kExitNotFound : kExitCannotExecute;
}

}  // namespace

void AddRunCommand(CLI::App& app, std::vector<std::string> program, int& exit_status) {
  app.add_subcommand("run", "Run a program under the gate: run -- COMMAND...")
      ->callback([program = std::move(program), &exit_status] {
        exit_status = program.empty() ? FailInput(absl::InvalidArgumentError(
                                            "no command; usage: nccl-gate run -- COMMAND..."))
                                      : Run(program);
      });
}

}  // namespace nccl_gate::cli
