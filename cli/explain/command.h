#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace nccl_gate::cli {

struct ExplainOptions {
  std::vector<std::string> paths;  // None: standard input.
  bool json = false;
};

// Returns the exit status.
absl::StatusOr<int> ExplainLog(const ExplainOptions& options);

}  // namespace nccl_gate::cli
