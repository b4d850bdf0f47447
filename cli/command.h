#pragma once

#include <functional>

#include "absl/status/status.h"

namespace CLI {
class App;
}

namespace nccl_gate::cli {

enum ExitStatus : int { kExitOk = 0, kExitCannotWork = 1, kExitBadInput = 2 };

// Runs a subcommand whose arguments have been parsed, and returns the exit status.
using Action = std::function<int()>;

// Prints the error as one line, and returns kExitBadInput.
int FailInput(const absl::Status& error);

}  // namespace nccl_gate::cli
