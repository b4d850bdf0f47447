#pragma once

#include <sys/types.h>

#include <cstddef>
#include <optional>
#include <span>

#include "core/base/unique_fd.h"

namespace nccl_gate {

// Sends one whole message over a Unix socket, with the descriptor `fd` unless that is negative.
// Never raises SIGPIPE.
bool SendMessage(int socket, std::span<const std::byte> message, int fd = -1);

// Receives one message of exactly this size. `fd` gets the descriptor sent with it, if any.
bool ReceiveMessage(int socket, std::span<std::byte> message, UniqueFd* fd = nullptr);

// The process at the other end, if it is this user's: anybody can reach an abstract socket. The id
// is zero for one in another PID namespace.
std::optional<pid_t> PeerOfSameUser(int socket);

template <typename Plain>
bool SendValue(int socket, const Plain& value, int fd = -1) {
  return SendMessage(socket, std::as_bytes(std::span(&value, 1)), fd);
}

template <typename Plain>
bool ReceiveValue(int socket, Plain& value, UniqueFd* fd = nullptr) {
  return ReceiveMessage(socket, std::as_writable_bytes(std::span(&value, 1)), fd);
}

}  // namespace nccl_gate
