#pragma once

#include <sys/types.h>

#include <chrono>
#include <functional>
#include <optional>
#include <vector>

#include "core/base/unique_fd.h"
#include "core/facts/facts.h"

namespace nccl_gate {

// How long children may take. Time during which one, or this process, was kept off the CPU does not
// count, so that a throttled or stopped container is not taken for a hang.
class Patience {
 public:
  Patience(std::vector<pid_t> children, std::chrono::milliseconds limit);

  // False when the time ran out before `socket` had something to read, or closed.
  bool AwaitReadable(int socket);

 private:
  std::chrono::nanoseconds TimeSpentWaitingForCpu() const;

  std::vector<pid_t> children_;
  std::chrono::nanoseconds left_;
};

// A fork of the helper, which itself never starts CUDA, joined to it by a socket. It dies with
// the helper, and with this object.
class Child {
 public:
  explicit Child(const std::function<void(int socket)>& body);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child();

  pid_t pid() const { return pid_; }
  int socket() const { return socket_.get(); }
  // Hands the socket over, so that the child sees it close when its new owner dies.
  UniqueFd TakeSocket() { return std::move(socket_); }
  // Call it once its socket has closed.
  bool DiedOfSignal() const;
  // Does not wait, so that several can wind down side by side.
  void Kill() const;

 private:
  pid_t pid_ = -1;
  UniqueFd socket_;
};

// A Machine, as one process of a probe sends it to another.
void SendMachine(int socket, const Machine& machine);
std::optional<Machine> ReceiveMachine(int socket);

}  // namespace nccl_gate
