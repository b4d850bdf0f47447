#include "plugin/net/listener.h"

#include <poll.h>
#include <sys/random.h>
#include <sys/socket.h>

#include <algorithm>

#include "core/base/file.h"
#include "core/ipc/descriptor_passing.h"
#include "core/ipc/socket.h"
#include "plugin/net/sockets.h"

namespace nccl_gate::net {
namespace {

// Bounds the descriptors that silent callers can tie up. A peer that is pushed out calls again.
constexpr size_t kMaxCallers = 128;
constexpr size_t kAdmittedPerPoll = 32;

template <typename Plain>
bool Randomize(Plain& value) {
  return TEMP_FAILURE_RETRY(getrandom(&value, sizeof value, 0)) == sizeof value;
}

Link Welcome(Link link) {
  // If the peer is already gone, the first receive says so.
  SendValue(link.lifeline.get(), kWelcome);
  return link;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Listener>> Listener::Open(const Interface& interface,
                                                         const Settings& settings) {
  auto listener = std::make_unique<Listener>();
  listener->timeout_ = settings.timeout;
  Handle& handle = listener->handle_;
  if (!Randomize(handle.token) || !Randomize(handle.local_name)) return ErrnoError("getrandom");
  handle.address = interface.address;
  absl::StatusOr<UniqueFd> socket = ListenTcp(handle.address, interface.index);
  if (!socket.ok()) return socket.status();
  listener->listening_.push_back({.socket = *std::move(socket), .local = false});
  if (!settings.shared_memory) return listener;

  socket = ListenLocal({.name = handle.local_name});
  if (socket.ok()) listener->listening_.push_back({.socket = *std::move(socket), .local = true});
  if (settings.directory.empty()) return listener;

  const LocalAddress in_directory{.directory = settings.directory, .name = handle.local_name};
  socket = ListenLocal(in_directory);
  listener->directory_status_ = socket.status();
  if (socket.ok()) {
    listener->socket_file_ = in_directory.Path();
    listener->listening_.push_back({.socket = *std::move(socket), .local = true});
  }
  return listener;
}

Listener::~Listener() {
  if (!socket_file_.empty()) unlink(socket_file_.c_str());
}

absl::StatusOr<std::optional<Link>> Listener::Poll() {
  for (const ListeningSocket& listening : listening_) {
    if (absl::Status status = Admit(listening); !status.ok()) return status;
  }
  for (Caller& caller : callers_) {
    if (!caller.socket || !HasProvedItself(caller)) continue;
    if (!caller.local) {
      AddTcpSocket(caller);
      continue;
    }
    absl::StatusOr<Link> link =
        Link::OverSharedMemory(std::move(caller.socket), caller.memory.get(), caller.hello.lanes);
    if (!link.ok()) return link.status();
    return Welcome(*std::move(link));
  }
  std::erase_if(callers_, [](const Caller& caller) { return !caller.socket; });
  while (callers_.size() > kMaxCallers) callers_.pop_front();

  if (absl::Status status = CheckPeerStillCalls(); !status.ok()) return status;
  const bool complete =
      !tcp_sockets_.empty() && std::ranges::all_of(tcp_sockets_, &UniqueFd::operator bool);
  if (!complete || give_up_at_) return std::nullopt;
  return Welcome(Link::OverTcp(std::exchange(tcp_sockets_, {}), Direction::kReceive));
}

absl::Status Listener::Admit(const ListeningSocket& listening) {
  for (size_t i = 0; i < kAdmittedPerPoll; ++i) {
    UniqueFd socket(
        accept4(listening.socket.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (socket) {
      callers_.push_back({.socket = std::move(socket), .local = listening.local});
      continue;
    }
    // Any other error concerns only the connection that was being accepted.
    if (errno != EMFILE && errno != ENFILE) break;
    if (callers_.empty()) return ErrnoError("accept");
    if (i == 0) callers_.pop_front();
    break;
  }
  return absl::OkStatus();
}

// Hangs up on a caller that has shown it is not the peer.
bool Listener::HasProvedItself(Caller& caller) const {
  errno = 0;
  if (caller.local) {
    if (ReceiveValue(caller.socket.get(), caller.hello, &caller.memory)) {
      caller.received = sizeof(Hello);
    }
  } else {
    const ssize_t count =
        recv(caller.socket.get(), reinterpret_cast<char*>(&caller.hello) + caller.received,
             sizeof(Hello) - caller.received, 0);
    caller.received += std::max<ssize_t>(count, 0);
    if (count > 0 && caller.received < sizeof(Hello)) return false;
  }
  if (caller.received == sizeof(Hello) && caller.hello.IsValidFor(handle_.token)) return true;
  if (caller.received == sizeof(Hello) || !WouldBlock()) caller.socket.Reset();
  return false;
}

void Listener::AddTcpSocket(Caller& caller) {
  UniqueFd socket = std::move(caller.socket);
  const Hello& hello = caller.hello;
  if (tcp_sockets_.empty() || hello.attempt > attempt_) {
    tcp_sockets_ = std::vector<UniqueFd>(hello.TcpSockets());
    attempt_ = hello.attempt;
    give_up_at_.reset();
  }
  if (hello.attempt != attempt_ || hello.TcpSockets() != tcp_sockets_.size()) return;
  if (hello.role == Hello::kLifeline) KeepAlive(socket.get(), timeout_);
  tcp_sockets_[hello.role] = std::move(socket);
}

// A peer that hangs up half-way has either died or is about to try again.
absl::Status Listener::CheckPeerStillCalls() {
  const auto now = Clock::now();
  if (give_up_at_) return now < *give_up_at_ ? absl::OkStatus() : PeerGoneError();
  for (const UniqueFd& socket : tcp_sockets_) {
    if (socket && AwaitSocket(socket.get(), POLLRDHUP, kNoWait)) give_up_at_ = now + timeout_;
  }
  return absl::OkStatus();
}

}  // namespace nccl_gate::net
