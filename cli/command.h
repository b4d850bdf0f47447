#pragma once

#include <string>
#include <vector>

#include "absl/status/status.h"

namespace CLI {
class App;
}

namespace nccl_gate::cli {

enum ExitStatus : int { kExitOk = 0, kExitCannotWork = 1, kExitBadInput = 2 };

// Prints the error as one line, and returns kExitBadInput.
int FailInput(const absl::Status& error);

// Each adds a subcommand, whose callback does the work and sets `exit_status`.
void AddProbeCommand(CLI::App& app, int& exit_status);
void AddPlanCommand(CLI::App& app, int& exit_status);
void AddDoctorCommand(CLI::App& app, int& exit_status);
void AddRunCommand(CLI::App& app, std::vector<std::string> program, int& exit_status);
void AddExplainCommand(CLI::App& app, int& exit_status);
void AddTuneCommand(CLI::App& app, int& exit_status);

}  // namespace nccl_gate::cli
