#pragma once

#include <cstddef>
#include <span>

#include "core/base/unique_fd.h"

namespace nccl_gate {

// Sends one whole message over a Unix socket, with the descriptor `fd` unless that is negative.
// Never raises SIGPIPE.
bool SendMessage(int socket, std::span<const std::byte> message, int fd = -1);

// Receives one message of exactly this size. `fd` gets the descriptor sent with it, if any.
bool ReceiveMessage(int socket, std::span<std::byte> message, UniqueFd* fd = nullptr);

template <typename Plain>
bool SendValue(int socket, const Plain& value, int fd = -1) {
  return SendMessage(socket, std::as_bytes(std::span(&value, 1)), fd);
}

template <typename Plain>
bool ReceiveValue(int socket, Plain& value, UniqueFd* fd = nullptr) {
  return ReceiveMessage(socket, std::as_writable_bytes(std::span(&value, 1)), fd);
}

}  // namespace nccl_gate
