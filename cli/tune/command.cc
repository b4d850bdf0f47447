#include "cli/command.h"

#include <CLI/CLI.hpp>
#include <memory>

#include "cli/find_nccl.h"
#include "cli/launch.h"
#include "cli/tune/tune.h"
#include "core/base/install_tree.h"

namespace nccl_gate::cli {
namespace {

int TuneInstalled(const tune::Arguments& arguments) {
  const absl::StatusOr<std::string> nccl = FindNccl();
  if (!nccl.ok()) return FailInput(nccl.status());
  const absl::StatusOr<EnvironmentChanges> preload =
      Preload({InstalledPath("lib/libnccl-gate-preload.so")});
  if (!preload.ok()) return FailInput(preload.status());
  return tune::Tune(arguments, {.worker = InstalledPath("libexec/nccl-gate-tune-worker"),
                                .tuner = InstalledPath("lib/libnccl-tuner-gate.so"),
                                .nccl = *nccl,
                                .preload = *preload});
}

}  // namespace

void AddTuneCommand(CLI::App& app, int& exit_status) {
  CLI::App* command =
      app.add_subcommand("tune", "Measure algorithms and protocols here, and write a profile");
  const auto arguments = std::make_shared<tune::Arguments>();
  command->option_defaults()->always_capture_default();
  const std::vector<CLI::Option*> sweep_options = {
      command->add_option("-o,--output", arguments->output, "The profile to write"),
      command->add_option("--chart", arguments->chart, "The SVG to write; by default beside it"),
      command->add_option("--devices", arguments->devices, "A GPU for each rank; by default all")
          ->delimiter(',')
          ->default_str(""),
      command->add_option("--collectives", arguments->collectives, "Also: broadcast, reduce")
          ->delimiter(','),
      command->add_option("--min-size", arguments->min_size, "The first size, in bytes"),
      command->add_option("--max-size", arguments->max_size, "Sizes double up to this"),
      command->add_option("--runs", arguments->runs, "Fresh processes in which a rule must win")
          ->check(CLI::Range(2, 100)),
      command->add_option("--timeout", arguments->timeout_seconds, "Seconds for one measurement")
          ->check(CLI::Range(1, 86400))};
  CLI::Option* show =
      command->add_option("--show", "Only check a profile or CSV rules, and print them")
          ->type_name("FILE");
  for (CLI::Option* option : sweep_options) show->excludes(option);

  command->callback([arguments, show, &exit_status] {
    exit_status = *show ? tune::ShowProfile(show->as<std::string>()) : TuneInstalled(*arguments);
  });
}

}  // namespace nccl_gate::cli
