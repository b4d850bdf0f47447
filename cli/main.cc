#include <CLI/CLI.hpp>

#include "cli/command.h"
#include "core/base/log.h"

int main(int argc, char** argv) try {
  using namespace nccl_gate::cli;
  CLI::App app("Finds out what this machine's GPUs support, and makes NCCL work on them.",
               "nccl-gate");
  app.set_version_flag("--version", "nccl-gate " NCCL_GATE_VERSION);
  app.require_subcommand(1);

  int exit_status = kExitOk;
  AddExplainCommand(app, exit_status);
  AddTuneCommand(app, exit_status);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? kExitOk : kExitBadInput;
  }
  return exit_status;
} catch (const std::exception& error) {
  nccl_gate::Log(error.what());
  return nccl_gate::cli::kExitBadInput;
}
