#include "core/ipc/endpoints.h"

#include "core/ipc/socket.h"

namespace nccl_gate {
namespace {

// A lack of descriptors or memory may pass. If it lasts a second, closing tells the callers so.
constexpr std::chrono::milliseconds kAcceptPause(20);
constexpr int kAcceptAttempts = 50;
constexpr int kMostAcceptedAtOnce = 256;

}  // namespace

Listener::Listener(UniqueFd socket, std::function<void(UniqueFd)> on_accept)
    : socket_(std::move(socket)),
      on_accept_(std::move(on_accept)),
      task_(loop::Task::Watch(socket_.get(), EPOLLIN, [this] { AcceptSome(); })) {}

void Listener::AcceptSome() {
  std::vector<UniqueFd> callers;
  while (callers.size() < kMostAcceptedAtOnce && callers.emplace_back(Accept(socket_.get()))) {
  }
  if (callers.front() || errno == EAGAIN || errno == ECONNABORTED) {
    failures_ = 0;
  } else if (++failures_ < kAcceptAttempts) {
    task_.SetEvents(0);
    retry_ = loop::Task::After(kAcceptPause, [this] { task_.SetEvents(EPOLLIN); });
  } else {
    task_ = {}, socket_ = {};
  }
  // A copy, since the callback may destroy this object.
  const std::function<void(UniqueFd)> on_accept = on_accept_;
  for (UniqueFd& caller : callers) {
    if (caller) on_accept(std::move(caller));
  }
}

Endpoint::Endpoint(Connection connection, OnReceive on_receive)
    : connection_(std::move(connection)),
      on_receive_(std::move(on_receive)),
      task_(loop::Task::Watch(connection_.socket(), EPOLLIN, [this] { Poll(); })) {}

void Endpoint::Poll() {
  WatchFor(connection_.Flush());
  const std::vector<Message> messages = connection_.Receive();
  const OnReceive on_receive = on_receive_;
  on_receive(messages, static_cast<bool>(connection_));
}

}  // namespace nccl_gate
