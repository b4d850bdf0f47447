#pragma once

#include <string>
#include <vector>

#include "core/base/process.h"
#include "core/ipc/address.h"

namespace nccl_gate::job {

using Message = std::vector<std::string>;

// Messages over a stream socket, one to a line. It never blocks.
class Channel {
 public:
  static constexpr size_t kLongestLine = 4096;

  Channel() = default;
  explicit Channel(UniqueFd socket, size_t longest_line = kLongestLine)
      : socket_(std::move(socket)), longest_line_(longest_line) {}

  // Starts to connect. The socket turns writable when that has ended, either way.
  static Channel Dial(const SocketAddress& address, size_t longest_line = kLongestLine);

  int socket() const { return socket_.get(); }
  explicit operator bool() const { return socket_ && !has_ended_; }

  // False if it did not go out whole, as to a peer that does not read.
  bool Send(const Message& message) const;

  // Some of what has arrived. The channel turns false at its end, and at a line that is too long.
  std::vector<Message> Receive();

 private:
  UniqueFd socket_;
  size_t longest_line_ = kLongestLine;
  std::string unread_;
  bool has_ended_ = false;
};

// Gives `address` the port that was chosen.
UniqueFd Listen(SocketAddress& address);

bool AwaitSocket(int socket, short events, Clock::duration limit);

}  // namespace nccl_gate::job
