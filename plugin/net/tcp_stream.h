#pragma once

#include <vector>

#include "core/base/unique_fd.h"
#include "plugin/net/stream.h"

namespace nccl_gate::net {

class TcpStream final : public Stream {
 public:
  // Reads shorter than `read_ahead` fetch that much, so that a header and a small message behind
  // it cost one system call.
  TcpStream(UniqueFd socket, size_t read_ahead);
  ~TcpStream() override;

  absl::StatusOr<size_t> Write(std::span<const std::byte> head,
                               std::span<const std::byte> body) override;
  absl::StatusOr<size_t> Read(std::span<std::byte> into) override;

 private:
  absl::StatusOr<size_t> Receive(std::span<std::byte> into);

  UniqueFd socket_;
  std::vector<std::byte> buffer_;
  std::span<const std::byte> unread_;
};

}  // namespace nccl_gate::net
