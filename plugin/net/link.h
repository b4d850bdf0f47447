#pragma once

#include <memory>
#include <string>
#include <vector>

#include "core/base/unique_fd.h"
#include "plugin/net/stream.h"

namespace nccl_gate::net {

// What a finished handshake leaves: the streams to one peer, and the lifeline.
struct Link {
  static absl::StatusOr<Link> OverSharedMemory(UniqueFd lifeline, int memory, size_t lanes);
  // `sockets` are in the order of Hello's roles.
  static Link OverTcp(std::vector<UniqueFd> sockets, Direction direction);

  // Whether waiting on a stream has become pointless. What the peer sent earlier can still be read.
  bool PeerIsGone() const;

  bool shared_memory = false;
  std::string peer;  // For messages.
  UniqueFd lifeline;
  std::unique_ptr<Stream> control;
  std::vector<std::unique_ptr<Stream>> lanes;
};

}  // namespace nccl_gate::net
