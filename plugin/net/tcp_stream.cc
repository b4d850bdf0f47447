#include "plugin/net/tcp_stream.h"

#include <sys/socket.h>

#include <algorithm>

#include "core/base/file.h"
#include "plugin/net/ordered_copy.h"
#include "plugin/net/sockets.h"

namespace nccl_gate::net {
namespace {

absl::StatusOr<size_t> Outcome(ssize_t count, const char* call) {
  if (count >= 0) return static_cast<size_t>(count);
  if (WouldBlock()) return 0;
  if (errno == EPIPE || errno == ECONNRESET || errno == ETIMEDOUT) return PeerGoneError();
  return ErrnoError(call);
}

}  // namespace

TcpStream::TcpStream(UniqueFd socket, size_t read_ahead)
    : socket_(std::move(socket)), buffer_(read_ahead) {}

// Closing alone would not tell the peer while a forked child holds the descriptor.
TcpStream::~TcpStream() { shutdown(socket_.get(), SHUT_RDWR); }

absl::StatusOr<size_t> TcpStream::Write(std::span<const std::byte> head,
                                        std::span<const std::byte> body) {
  iovec parts[] = {{const_cast<std::byte*>(head.data()), head.size()},
                   {const_cast<std::byte*>(body.data()), body.size()}};
  const msghdr message{.msg_iov = parts, .msg_iovlen = std::size(parts)};
  return Outcome(sendmsg(socket_.get(), &message, MSG_NOSIGNAL), "send");
}

absl::StatusOr<size_t> TcpStream::Read(std::span<std::byte> into) {
  if (unread_.empty()) {
    if (into.size() >= buffer_.size()) return Receive(into);
    absl::StatusOr<size_t> count = Receive(buffer_);
    if (!count.ok()) return count;
    unread_ = std::span(buffer_).first(*count);
  }
  const size_t count = std::min(into.size(), unread_.size());
  CopyInOrder(into.data(), unread_.data(), count);
  unread_ = unread_.subspan(count);
  return count;
}

absl::StatusOr<size_t> TcpStream::Receive(std::span<std::byte> into) {
  const ssize_t count = recv(socket_.get(), into.data(), into.size(), 0);
  if (count == 0) return PeerGoneError();
  return Outcome(count, "recv");
}

}  // namespace nccl_gate::net
