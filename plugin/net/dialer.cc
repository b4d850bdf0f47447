#include "plugin/net/dialer.h"

#include <poll.h>
#include <sys/socket.h>

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "core/ipc/descriptor_passing.h"
#include "core/ipc/socket.h"
#include "plugin/net/ring.h"
#include "plugin/net/sockets.h"

namespace nccl_gate::net {
namespace {

// Routes flap and accept queues overflow when thousands of ranks start together.
constexpr uint8_t kAttempts = 7;
constexpr std::chrono::milliseconds kPauseStep{100};

}  // namespace

Dialer::Dialer(const Handle& handle, const Route& route, Settings settings)
    : handle_(handle), route_(route), settings_(std::move(settings)) {}

absl::StatusOr<std::optional<Link>> Dialer::Poll() {
  if (Clock::now() < attempt_at_) return std::nullopt;
  absl::StatusOr<std::optional<Link>> link = PollAttempt();
  if (link.ok()) return link;
  // A missing route is a silent machine, and gets as long to come back.
  const bool awaits_route = absl::IsNotFound(link.status()) && greeted_ == 0 &&
                            Clock::now() - started_at_ < settings_.timeout;
  sockets_.clear();
  memory_.Reset();
  greeted_ = 0;
  if (!awaits_route && (++attempt_ == kAttempts || absl::IsDeadlineExceeded(link.status()))) {
    const std::string message = absl::StrCat("cannot connect to ", handle_.address.ToString(), ": ",
                                             link.status().message());
    return absl::IsResourceExhausted(link.status()) ? absl::ResourceExhaustedError(message)
                                                    : absl::UnavailableError(message);
  }
  attempt_at_ = Clock::now() + std::max<int>(attempt_, 1) * kPauseStep;
  return std::nullopt;
}

absl::StatusOr<std::optional<Link>> Dialer::PollAttempt() {
  absl::Status status = sockets_.empty() ? StartAttempt() : absl::OkStatus();
  if (status.ok()) status = GreetOverTcp();
  if (!status.ok()) return status;
  if (greeted_ < sockets_.size()) return std::nullopt;

  char reply = 0;
  const ssize_t count = recv(sockets_[Hello::kLifeline].get(), &reply, 1, 0);
  if (count < 0 && errno == ETIMEDOUT) return absl::DeadlineExceededError("no answer");
  if (count < 0 && WouldBlock()) {
    // The listener never writes to the other sockets, so any event there means it dropped one.
    for (size_t role = Hello::kControl; role < sockets_.size(); ++role) {
      if (AwaitSocket(sockets_[role].get(), POLLIN, kNoWait) &&
          !AwaitSocket(sockets_[Hello::kLifeline].get(), POLLIN, kNoWait)) {
        return absl::UnavailableError("it hung up");
      }
    }
    return std::nullopt;
  }
  if (reply != kWelcome) return absl::UnavailableError("it hung up, or refused the token");
  if (!memory_) return Link::OverTcp(std::exchange(sockets_, {}), Direction::kSend);
  return Link::OverSharedMemory(std::move(sockets_[Hello::kLifeline]), memory_.get(),
                                route_.shared_memory_lanes);
}

absl::Status Dialer::StartAttempt() {
  if (settings_.shared_memory && StartLocally()) return absl::OkStatus();
  attempt_at_ = Clock::now();
  while (sockets_.size() < Hello{.lanes = route_.tcp_lanes}.TcpSockets()) {
    absl::StatusOr<UniqueFd> socket = ConnectTcp(handle_.address, route_.interface_index);
    if (!socket.ok()) return socket.status();
    sockets_.push_back(*std::move(socket));
  }
  KeepAlive(sockets_[Hello::kLifeline].get(), settings_.timeout);
  return absl::OkStatus();
}

bool Dialer::StartLocally() {
  UniqueFd socket = ConnectLocal({.name = handle_.local_name});
  if (!socket && !settings_.directory.empty()) {
    socket = ConnectLocal({.directory = settings_.directory, .name = handle_.local_name});
  }
  if (!socket) return false;
  absl::StatusOr<UniqueFd> memory = CreateRingMemory(route_.shared_memory_lanes + 1);
  const Hello hello{.token = handle_.token, .lanes = route_.shared_memory_lanes};
  if (!memory.ok() || !SendValue(socket.get(), hello, memory->get())) return false;
  memory_ = *std::move(memory);
  sockets_.push_back(std::move(socket));
  greeted_ = 1;
  return true;
}

absl::Status Dialer::GreetOverTcp() {
  for (; greeted_ < sockets_.size(); ++greeted_) {
    const int socket = sockets_[greeted_].get();
    if (!AwaitSocket(socket, POLLOUT, kNoWait)) {
      if (Clock::now() - attempt_at_ < settings_.timeout) break;
      return absl::DeadlineExceededError("no answer");
    }
    const Hello hello{.token = handle_.token,
                      .attempt = attempt_,
                      .lanes = route_.tcp_lanes,
                      .role = static_cast<uint8_t>(greeted_)};
    // A failed connect shows here. A new socket has room for these few bytes.
    if (SendValue(socket, hello)) continue;
    return ConnectError();
  }
  return absl::OkStatus();
}

}  // namespace nccl_gate::net
