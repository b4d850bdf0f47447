#include "core/repair/segment_server.h"

#include <sys/epoll.h>
#include <sys/socket.h>

#include <chrono>
#include <mutex>
#include <thread>
#include <unordered_map>

#include "core/base/thread.h"
#include "core/ipc/descriptor_passing.h"
#include "core/repair/abstract_address.h"

namespace nccl_gate {
namespace {

enum class Request : char { kFetch, kWithdraw };

// A creator that is stopped should cost its peer an error, not a hang.
constexpr timeval kClientPatience{.tv_sec = 60};
// A lack of descriptors or memory may pass. If it does not, ending the offer tells the peer so.
constexpr std::chrono::milliseconds kAcceptPause{20};
constexpr int kAcceptAttempts = 50;

// Its thread and descriptors exist only while a segment is on offer. A request costs the same
// however many are.
class Server {
 public:
  bool Add(UniqueFd listener, UniqueFd memory) {
    const std::lock_guard lock(mutex_);
    if (!events_) {
      UniqueFd events(epoll_create1(EPOLL_CLOEXEC));
      if (!events) return false;
      StartQuietThread([this] { Run(); }).detach();
      events_ = std::move(events);
    }
    const int key = listener.get();
    offers_[key] = {.listener = std::move(listener), .memory = std::move(memory)};
    if (Watch(key, key)) return true;
    offers_.erase(key);
    return false;
  }

  // A fork has no server thread, and must not keep the names or the memory alive.
  void BeforeFork() { mutex_.lock(); }
  void AfterFork(bool in_child) {
    if (in_child) CloseAll();
    mutex_.unlock();
  }

 private:
  struct Offer {
    UniqueFd listener;
    UniqueFd memory;
    std::unordered_map<int, UniqueFd> clients;
    int failed_accepts = 0;
  };

  // An event names the descriptor, and the listener of its offer.
  bool Watch(int fd, int listener) {
    epoll_event event{
        .events = EPOLLIN,
        .data = {.u64 = static_cast<uint64_t>(listener) << 32 | static_cast<uint32_t>(fd)}};
    return epoll_ctl(events_.get(), EPOLL_CTL_ADD, fd, &event) == 0;
  }

  // Closing is not enough while a child that is being spawned holds a copy.
  void Unwatch(int fd) { epoll_ctl(events_.get(), EPOLL_CTL_DEL, fd, nullptr); }

  void CloseAll() {
    offers_.clear();
    events_.Reset();
  }

  void Run() {
    std::unique_lock lock(mutex_);
    // Also after an exception: peers must get an error, and the next offer a new thread.
    const absl::Cleanup close_all = [&] { CloseAll(); };
    while (!offers_.empty()) {
      const int events = events_.get();
      epoll_event event{};
      lock.unlock();
      const int ready = TEMP_FAILURE_RETRY(epoll_wait(events, &event, 1, -1));
      lock.lock();
      if (ready < 0) return;
      const auto offer = offers_.find(static_cast<int>(event.data.u64 >> 32));
      const int fd = static_cast<int>(event.data.u64);
      if (offer == offers_.end()) continue;
      if (fd != offer->first) {
        Answer(offer->second, fd);
      } else if (Accept(offer->second)) {
        offer->second.failed_accepts = 0;
      } else if (++offer->second.failed_accepts == kAcceptAttempts) {
        End(offer->second);
      } else {
        lock.unlock();
        std::this_thread::sleep_for(kAcceptPause);
        lock.lock();
      }
    }
  }

  bool Accept(Offer& offer) {
    const int listener = offer.listener.get();
    UniqueFd client(accept4(listener, nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
    if (!client) return errno == EAGAIN;
    if (const int fd = client.get(); PeerOfSameUser(fd) && Watch(fd, listener)) {
      offer.clients[fd] = std::move(client);
    }
    return true;
  }

  void Answer(Offer& offer, int fd) {
    Request request{};
    errno = 0;
    const bool has_asked = ReceiveValue(fd, request);
    if (!has_asked && errno == EAGAIN) return;
    Unwatch(fd);
    const auto client = offer.clients.extract(fd);
    if (!has_asked) return;
    if (request == Request::kWithdraw) {
      End(offer);
      if (offers_.empty()) events_.Reset();
      SendValue(fd, request);
    } else {
      SendValue(fd, request, offer.memory.get());
    }
  }

  void End(const Offer& offer) {
    const int listener = offer.listener.get();
    for (const auto& [fd, client] : offer.clients) Unwatch(fd);
    Unwatch(listener);
    offers_.erase(listener);
  }

  std::mutex mutex_;
  UniqueFd events_;
  std::unordered_map<int, Offer> offers_;  // By listener.
};

Server& TheServer() {
  static Server* const server = [] {
    pthread_atfork([] { TheServer().BeforeFork(); }, [] { TheServer().AfterFork(false); },
                   [] { TheServer().AfterFork(true); });
    return new Server;
  }();
  return *server;
}

bool Ask(const std::string& path, Request request, UniqueFd* memory) {
  const UniqueFd connection(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
  for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO}) {
    setsockopt(connection.get(), SOL_SOCKET, option, &kClientPatience, sizeof kClientPatience);
  }
  if (!AbstractAddress(path).Connect(connection.get()) || !PeerOfSameUser(connection.get()) ||
      !SendValue(connection.get(), request) || !ReceiveValue(connection.get(), request, memory)) {
    return false;
  }
  // The creator hangs up last of all, so nothing of a withdrawn offer outlasts this call.
  if (request == Request::kWithdraw) ReceiveValue(connection.get(), request);
  return true;
}

}  // namespace

bool PublishSegment(const std::string& path, int fd) {
  UniqueFd listener(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  UniqueFd memory(fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1));
  return listener && memory && AbstractAddress(path).Bind(listener.get()) &&
         listen(listener.get(), SOMAXCONN) == 0 &&
         TheServer().Add(std::move(listener), std::move(memory));
}

UniqueFd FetchSegment(const std::string& path) {
  UniqueFd memory;
  Ask(path, Request::kFetch, &memory);
  return memory;
}

bool WithdrawSegment(const std::string& path) { return Ask(path, Request::kWithdraw, nullptr); }

}  // namespace nccl_gate
