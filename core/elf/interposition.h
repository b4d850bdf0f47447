#pragma once

#include "absl/status/status.h"
#include "core/elf/module.h"

namespace nccl_gate {

// Sends the calls that loaded objects make straight to `nccl` through `wrapper`, where that has
// them. It serves a program that was linked with NCCL ahead of the gate, or that opens the gate
// after it has loaded a library such as PyTorch. Calls that something else interposes stay.
absl::Status Interpose(const Module& wrapper, const Module& nccl);

}  // namespace nccl_gate
