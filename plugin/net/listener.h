#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "core/base/process.h"
#include "plugin/net/interfaces.h"
#include "plugin/net/link.h"
#include "plugin/net/settings.h"
#include "plugin/net/wire.h"

namespace nccl_gate::net {

// The receiving side of a handshake. It waits on TCP and on Unix sockets at once, since only the
// peer can find out which reaches it. Callers without the token are dropped and affect nothing.
class Listener {
 public:
  static absl::StatusOr<std::unique_ptr<Listener>> Open(const Interface& interface,
                                                        const Settings& settings);
  Listener() = default;
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;
  ~Listener();

  const Handle& handle() const { return handle_; }
  // Why NCCL_GATE_NET_DIR could not be used. Peers that needed it come over TCP.
  const absl::Status& directory_status() const { return directory_status_; }

  // Never waits. Returns the link once the peer has presented all its sockets.
  absl::StatusOr<std::optional<Link>> Poll();

 private:
  struct ListeningSocket {
    UniqueFd socket;
    bool local;
  };
  struct Caller {
    UniqueFd socket;  // Empty once dealt with.
    bool local;
    Hello hello;
    size_t received = 0;
    UniqueFd memory;
  };

  absl::Status Admit(const ListeningSocket& listening);
  bool HasProvedItself(Caller& caller) const;
  void AddTcpSocket(Caller& caller);
  absl::Status CheckPeerStillCalls();

  Handle handle_;
  std::chrono::seconds timeout_{};
  std::vector<ListeningSocket> listening_;
  std::string socket_file_;
  absl::Status directory_status_;
  std::deque<Caller> callers_;  // Oldest first.

  std::vector<UniqueFd> tcp_sockets_;  // The peer's, by role.
  uint8_t attempt_ = 0;
  std::optional<Clock::time_point> give_up_at_;
};

}  // namespace nccl_gate::net
