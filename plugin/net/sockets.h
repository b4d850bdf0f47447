// Socket calls for setting up connections. Every socket is non-blocking and closed on exec.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "core/base/unique_fd.h"
#include "plugin/net/address.h"

namespace nccl_gate::net {

// From errno. NotFound means that there is no route to the peer just now.
absl::Status ConnectError();

// Whether errno only says "not now".
bool WouldBlock();

// For AwaitSocket: NCCL polls the plugin, which must never block.
inline constexpr std::chrono::seconds kNoWait{0};

// Takes any free port, and writes it to `address`.
absl::StatusOr<UniqueFd> ListenTcp(Address& address, unsigned interface_index);

// The connection completes later.
absl::StatusOr<UniqueFd> ConnectTcp(const Address& address, unsigned interface_index);

// Has the kernel probe an idle TCP socket, and break it when the peer is silent for `timeout`.
void KeepAlive(int socket, std::chrono::seconds timeout);

// A Unix socket's place: in `directory`, or with none in this network namespace's abstract names.
struct LocalAddress {
  std::string Path() const;

  std::string directory;
  uint64_t name = 0;
};

absl::StatusOr<UniqueFd> ListenLocal(const LocalAddress& address);

// Empty, with errno set, on failure.
UniqueFd ConnectLocal(const LocalAddress& address);

}  // namespace nccl_gate::net
