#pragma once

#include <optional>
#include <vector>

#include "core/base/process.h"
#include "plugin/net/link.h"
#include "plugin/net/settings.h"
#include "plugin/net/wire.h"

namespace nccl_gate::net {

// The sending side of a handshake. A Unix socket that answers proves that the listener shares this
// kernel, whatever the host names and namespaces say. Otherwise it uses TCP.
class Dialer {
 public:
  struct Route {
    unsigned interface_index = 0;
    uint8_t shared_memory_lanes = 0;
    uint8_t tcp_lanes = 0;
  };

  Dialer(const Handle& handle, const Route& route, Settings settings);

  // Never waits. Returns the link once the listener has accepted it, which may take any time.
  absl::StatusOr<std::optional<Link>> Poll();

 private:
  absl::StatusOr<std::optional<Link>> PollAttempt();
  absl::Status StartAttempt();
  bool StartLocally();
  absl::Status GreetOverTcp();

  const Handle handle_;
  const Route route_;
  const Settings settings_;
  const Clock::time_point started_at_ = Clock::now();

  uint8_t attempt_ = 0;
  Clock::time_point attempt_at_;
  std::vector<UniqueFd> sockets_;  // By role.
  size_t greeted_ = 0;
  UniqueFd memory_;
};

}  // namespace nccl_gate::net
