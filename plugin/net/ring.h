// Byte streams through memory shared with the peer. The memory is a sealed memfd, so it needs no
// /dev/shm, goes away with the last process, and cannot be shrunk under a reader.
#pragma once

#include <memory>
#include <vector>

#include "core/base/unique_fd.h"
#include "plugin/net/stream.h"

namespace nccl_gate::net {

absl::StatusOr<UniqueFd> CreateRingMemory(size_t rings);

// Checks the memory, which may come from the peer, and returns one end of each ring in it.
absl::StatusOr<std::vector<std::unique_ptr<Stream>>> MapRings(int memory, size_t rings);

}  // namespace nccl_gate::net
