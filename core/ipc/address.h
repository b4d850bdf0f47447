#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include <cstddef>
#include <string_view>

#include "core/base/unique_fd.h"

namespace nccl_gate {

struct SocketAddress {
  // An abstract Unix socket, which needs no file and vanishes with its owner.
  static SocketAddress Local(std::string_view name) {
    SocketAddress address;
    auto& local = reinterpret_cast<sockaddr_un&>(address.storage);
    local.sun_family = AF_UNIX;
    address.size = offsetof(sockaddr_un, sun_path) + 1 +
                   name.copy(local.sun_path + 1, sizeof local.sun_path - 1);
    return address;
  }

  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&storage); }
  // A stream socket of this family that never blocks.
  UniqueFd NewSocket() const {
    return UniqueFd(socket(storage.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  }

  sockaddr_storage storage{};
  socklen_t size = sizeof storage;
};

}  // namespace nccl_gate
