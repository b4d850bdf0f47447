#include "core/ipc/offers.h"

#include <poll.h>

#include <map>

#include "core/base/per_process.h"
#include "core/ipc/descriptor_passing.h"
#include "core/ipc/endpoints.h"
#include "core/ipc/socket.h"

namespace nccl_gate {
namespace {

enum class Request : char { kFetch, kWithdraw };

// An owner that is stopped should cost its peer an error, not a hang.
constexpr std::chrono::seconds kTimeToAnswer(60);

struct Offer {
  struct Caller {
    UniqueFd socket;
    loop::Task task;
  };

  // Destroyed last, so that nothing of the offer is left when a caller sees its socket close.
  std::map<int, Caller> callers;
  UniqueFd file;
  loop::Task close_in_forks;
  std::optional<Listener> listener;
};
using Offers = std::map<std::string, std::unique_ptr<Offer>>;

void Answer(const std::string& name, int socket) {
  Offer& offer = *PerProcess<Offers>().at(name);
  Request request{};
  const bool has_asked = ReceiveValue(socket, request);
  if (has_asked) SendValue(socket, request, request == Request::kFetch ? offer.file.get() : -1);
  if (has_asked && request == Request::kWithdraw) {
    PerProcess<Offers>().erase(name);
  } else {
    offer.callers.erase(socket);
  }
}

bool Ask(const std::string& name, Request request, UniqueFd* file) {
  const UniqueFd owner = Dial(SocketAddress::Local(name));
  return owner && SendValue(owner.get(), request) &&
         AwaitSocket(owner.get(), POLLRDHUP, kTimeToAnswer) &&
         ReceiveValue(owner.get(), request, file);
}

}  // namespace

bool OfferDescriptor(const std::string& name, int fd) {
  const std::unique_lock lock = loop::Lock();
  SocketAddress address = SocketAddress::Local(name);
  UniqueFd listener = Listen(address);
  auto offer = std::make_unique<Offer>();
  offer->file.Reset(fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1));
  if (!listener || !offer->file) return false;
  offer->close_in_forks = loop::Task::CloseInForks(offer->file.get());
  offer->listener.emplace(std::move(listener), [name, &callers = offer->callers](UniqueFd socket) {
    const int number = socket.get();
    callers[number] = {std::move(socket),
                       loop::Task::Watch(number, EPOLLIN, [=] { Answer(name, number); })};
  });
  PerProcess<Offers>()[name] = std::move(offer);
  return true;
}

UniqueFd FetchDescriptor(const std::string& name) {
  UniqueFd file;
  Ask(name, Request::kFetch, &file);
  return file;
}

bool WithdrawDescriptor(const std::string& name) { return Ask(name, Request::kWithdraw, nullptr); }

}  // namespace nccl_gate
