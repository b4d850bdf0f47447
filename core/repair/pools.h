#pragma once

#include "absl/status/status.h"
#include "core/elf/module.h"

namespace nccl_gate {

// Makes NCCL's memory pools come from cuMemAlloc. The rest of the process keeps the real driver.
absl::Status EmulatePools(const Module& nccl);

}  // namespace nccl_gate
