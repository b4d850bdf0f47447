#include "cli/command.h"

#include "core/base/log.h"

namespace nccl_gate::cli {

int FailInput(const absl::Status& error) {
  Log(error.message());
  return kExitBadInput;
}

}  // namespace nccl_gate::cli
