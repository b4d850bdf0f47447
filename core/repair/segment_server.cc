#include "core/repair/segment_server.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <cstddef>
#include <list>
#include <mutex>
#include <vector>

#include "absl/strings/str_cat.h"
#include "core/base/descriptor_passing.h"
#include "core/base/thread.h"

namespace nccl_gate {
namespace {

enum class Request : char { kFetch, kWithdraw };

// A creator that is stopped should cost its peer an error, not a hang.
constexpr timeval kClientPatience{.tv_sec = 60};

struct Address {
  explicit Address(const std::string& path) {
    const std::string name = absl::StrCat("nccl-gate/", geteuid(), path);
    size = offsetof(sockaddr_un, sun_path) + 1 +
           name.copy(socket.sun_path + 1, sizeof socket.sun_path - 1);
  }
  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&socket); }

  sockaddr_un socket{.sun_family = AF_UNIX};
  socklen_t size;
};

bool IsSameUser(int socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  return getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == geteuid();
}

// Its thread and descriptors exist only while a segment is on offer.
class Server {
 public:
  void Add(UniqueFd listener, UniqueFd memory) {
    const std::lock_guard lock(mutex_);
    if (!wake_) {
      UniqueFd wake(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
      if (!wake) throw std::system_error(errno, std::generic_category());
      StartQuietThread([this] { Run(); }).detach();
      wake_ = std::move(wake);
    }
    offers_.push_back({std::move(listener), std::move(memory)});
    eventfd_write(wake_.get(), 1);
  }

  // A fork has no server thread, and must not keep the names or the memory alive.
  void BeforeFork() { mutex_.lock(); }
  void AfterFork(bool in_child) {
    if (in_child) {
      offers_.clear();
      wake_.Reset();
    }
    mutex_.unlock();
  }

 private:
  struct Offer {
    UniqueFd listener;
    UniqueFd memory;
    std::list<UniqueFd> clients;
  };

  void Run() {
    std::unique_lock lock(mutex_);
    while (!offers_.empty()) {
      std::vector<pollfd> watched = {{wake_.get(), POLLIN}};
      for (const Offer& offer : offers_) {
        watched.push_back({offer.listener.get(), POLLIN});
        for (const UniqueFd& client : offer.clients) watched.push_back({client.get(), POLLIN});
      }
      lock.unlock();
      poll(watched.data(), watched.size(), -1);
      lock.lock();
      eventfd_t ignored = 0;
      eventfd_read(wake_.get(), &ignored);
      offers_.remove_if([](Offer& offer) { return !Serve(offer); });
    }
    wake_.Reset();
  }

  // Never blocks. False once the offer is withdrawn.
  static bool Serve(Offer& offer) {
    UniqueFd arrival(accept4(offer.listener.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
    if (arrival && IsSameUser(arrival.get())) offer.clients.push_back(std::move(arrival));
    offer.clients.remove_if([&](const UniqueFd& client) {
      Request request{};
      errno = 0;
      if (!ReceiveValue(client.get(), request)) return errno != EAGAIN;
      if (request == Request::kWithdraw) {
        offer.listener.Reset();
        offer.memory.Reset();
      }
      SendValue(client.get(), request, offer.memory.get());
      return true;
    });
    return static_cast<bool>(offer.listener);
  }

  std::mutex mutex_;
  UniqueFd wake_;
  std::list<Offer> offers_;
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
  const Address address(path);
  return TEMP_FAILURE_RETRY(connect(connection.get(), address.get(), address.size)) == 0 &&
         IsSameUser(connection.get()) && SendValue(connection.get(), request) &&
         ReceiveValue(connection.get(), request, memory);
}

}  // namespace

bool PublishSegment(const std::string& path, int fd) {
  UniqueFd listener(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  UniqueFd memory(fcntl(fd, F_DUPFD_CLOEXEC, 0));
  const Address address(path);
  if (!listener || !memory || bind(listener.get(), address.get(), address.size) != 0 ||
      listen(listener.get(), SOMAXCONN) != 0) {
    return false;
  }
  TheServer().Add(std::move(listener), std::move(memory));
  return true;
}

UniqueFd FetchSegment(const std::string& path) {
  UniqueFd memory;
  Ask(path, Request::kFetch, &memory);
  return memory;
}

bool WithdrawSegment(const std::string& path) { return Ask(path, Request::kWithdraw, nullptr); }

}  // namespace nccl_gate
