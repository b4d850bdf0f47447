#include <CLI/CLI.hpp>
#include <iostream>

#include "cli/command.h"
#include "core/base/log.h"

int main(int argc, char** argv) try {
  using namespace nccl_gate::cli;
  using namespace std::string_view_literals;
  CLI::App app("Finds out what this machine's GPUs support, and makes NCCL work on them.",
               "nccl-gate");
  app.set_version_flag("--version", "nccl-gate " NCCL_GATE_VERSION);
  app.require_subcommand(1);

  // What follows `run` is the program's, and must not pass through the parser.
  const bool is_run = argc > 2 && argv[1] == "run"sv && (argv[2][0] != '-' || argv[2] == "--"sv);
  const int program_start = !is_run ? argc : argv[2] == "--"sv ? 3 : 2;

  int exit_status = kExitOk;
  AddProbeCommand(app, exit_status);
  AddPlanCommand(app, exit_status);
  AddDoctorCommand(app, exit_status);
  AddRunCommand(app, {argv + program_start, argv + argc}, exit_status);
  AddExplainCommand(app, exit_status);
  AddTuneCommand(app, exit_status);
  try {
    app.parse(is_run ? 2 : argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? kExitOk : kExitBadInput;
  }
  if (!std::cout.flush()) return FailInput(absl::UnavailableError("cannot write the output"));
  return exit_status;
} catch (const std::exception& error) {
  nccl_gate::Log(error.what());
  return nccl_gate::cli::kExitBadInput;
}
