#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace nccl_gate::cli {

// Becomes the program. Returns the exit status if that fails.
absl::StatusOr<int> Run(std::vector<std::string> command);

}  // namespace nccl_gate::cli
