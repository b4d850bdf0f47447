#pragma once

#include "absl/status/status.h"
#include "core/elf/module.h"

namespace nccl_gate {

// Lets NCCL's /dev/shm/nccl-* files spill to anonymous memory. All of a communicator's do where
// its peers can fetch them. Elsewhere only a call that has failed is changed, so whatever works
// without the gate works as before, also with a peer that lacks it.
absl::Status SpillSharedMemory(const Module& nccl);

}  // namespace nccl_gate
