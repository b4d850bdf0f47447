#include "plugin/net/link.h"

#include <sys/socket.h>

#include "core/base/text.h"
#include "core/ipc/socket.h"
#include "plugin/net/ring.h"
#include "plugin/net/sockets.h"
#include "plugin/net/tcp_stream.h"
#include "plugin/net/wire.h"

namespace nccl_gate::net {
namespace {

constexpr size_t kReadAhead = 8 * kKiB;

std::string PeerOf(int socket) {
  SocketAddress peer;
  getpeername(socket, reinterpret_cast<sockaddr*>(&peer.storage), &peer.size);
  const std::optional<Address> address = Address::From(peer.get());
  return address ? address->ToString() : "another machine";
}

}  // namespace

absl::StatusOr<Link> Link::OverSharedMemory(UniqueFd lifeline, int memory, size_t lanes) {
  absl::StatusOr<std::vector<std::unique_ptr<Stream>>> rings = MapRings(memory, lanes + 1);
  if (!rings.ok()) return rings.status();
  std::unique_ptr<Stream> control = std::move(rings->back());
  rings->pop_back();
  return Link{.shared_memory = true,
              .peer = "a rank on this machine",
              .lifeline = std::move(lifeline),
              .control = std::move(control),
              .lanes = *std::move(rings)};
}

Link Link::OverTcp(std::vector<UniqueFd> sockets, Direction direction) {
  Link link;
  link.lifeline = std::move(sockets[Hello::kLifeline]);
  link.peer = PeerOf(link.lifeline.get());
  link.control = std::make_unique<TcpStream>(std::move(sockets[Hello::kControl]),
                                             direction == Direction::kReceive ? kReadAhead : 0);
  for (size_t role = Hello::kFirstLane; role < sockets.size(); ++role) {
    link.lanes.push_back(std::make_unique<TcpStream>(std::move(sockets[role]), 0));
  }
  return link;
}

bool Link::PeerIsGone() const {
  char byte = 0;
  const ssize_t count = recv(lifeline.get(), &byte, 1, 0);
  if (count > 0 || (count < 0 && WouldBlock())) return false;
  // After an orderly close, data may still be on its way over TCP. Those streams end by themselves.
  const bool orderly = count == 0 || errno == EPIPE;
  return shared_memory || !orderly;
}

}  // namespace nccl_gate::net
