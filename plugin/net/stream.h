#pragma once

#include <cstddef>
#include <span>

#include "absl/status/statusor.h"

namespace nccl_gate::net {

enum class Direction { kSend, kReceive };

// One end of a one-way byte stream, for one thread at a time. The calls never wait: they move what
// they can, perhaps nothing, and return the count.
class Stream {
 public:
  virtual ~Stream() = default;

  // Sends `head`, then `body`.
  virtual absl::StatusOr<size_t> Write(std::span<const std::byte> head,
                                       std::span<const std::byte> body) = 0;
  virtual absl::StatusOr<size_t> Read(std::span<std::byte> into) = 0;
};

inline absl::Status PeerGoneError() {
  return absl::UnavailableError("the peer has exited or cannot be reached");
}

}  // namespace nccl_gate::net
