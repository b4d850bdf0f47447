#pragma once

#include "absl/status/status.h"
#include "core/base/log.h"

namespace nccl_gate::cli {

enum ExitStatus : int { kExitOk = 0, kExitCannotWork = 1, kExitBadInput = 2 };

// Prints the error as one line, and returns kExitBadInput.
inline int FailInput(const absl::Status& error) {
  Log(error.message());
  return kExitBadInput;
}

}  // namespace nccl_gate::cli
