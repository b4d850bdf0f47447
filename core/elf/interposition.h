#pragma once

#include <span>

#include "absl/status/status.h"
#include "core/elf/module.h"

namespace nccl_gate {

// Sends the calls of these functions that loaded objects make straight to `nccl` through `wrapper`
// instead. It serves a program that was linked with NCCL ahead of the gate, or that opens the gate
// after it has loaded a library such as PyTorch. Calls that something else interposes stay.
absl::Status Interpose(const Module& wrapper, const Module& nccl,
                       std::span<const char* const> names);

}  // namespace nccl_gate
