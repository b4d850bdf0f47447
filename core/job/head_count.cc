#include "core/job/head_count.h"

#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <thread>
#include <vector>

#include "core/base/process.h"
#include "core/base/text.h"
#include "core/ipc/address.h"
#include "core/ipc/descriptor_passing.h"

namespace nccl_gate::job {
namespace {

// The counter gives no yes after its deadline, so that the others can stop waiting soon after.
constexpr std::chrono::seconds kTimeToTell(10);
constexpr int kAllAreHere = 1;

bool AwaitInput(int socket, Clock::time_point deadline) {
  for (Clock::time_point now = Clock::now(); now < deadline; now = Clock::now()) {
    pollfd wanted = {socket, POLLIN};
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - now);
    const int ready = poll(&wanted, 1, static_cast<int>(left.count()));
    if (ready > 0 || (ready < 0 && errno != EINTR)) return ready > 0;
  }
  return false;
}

// Zero if none comes.
int ReceiveNumber(int socket, Clock::time_point deadline, UniqueFd* file = nullptr) {
  int number = 0;
  return AwaitInput(socket, deadline) && ReceiveValue(socket, number, file) ? number : 0;
}

std::optional<UniqueFd> CountHeads(UniqueFd listener, int missing, Clock::time_point deadline,
                                   const std::function<UniqueFd()>& make) {
  if (listen(listener.get(), SOMAXCONN) != 0) return std::nullopt;
  std::vector<UniqueFd> callers;
  while (missing > 0 && AwaitInput(listener.get(), deadline)) {
    UniqueFd caller(accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
    if (!caller) return std::nullopt;
    if (!PeerOfSameUser(caller.get())) continue;
    missing -= std::max(ReceiveNumber(caller.get(), deadline), 0);
    callers.push_back(std::move(caller));
  }
  // The next init may have the same key.
  listener.Reset();
  // The callers take a closed socket for a no.
  if (missing != 0 || Clock::now() > deadline) return std::nullopt;
  UniqueFd file = make();
  for (const UniqueFd& caller : callers) SendValue(caller.get(), kAllAreHere, file.get());
  return file;
}

std::optional<UniqueFd> Gather(const std::string& key, int ranks, int brought,
                               std::chrono::milliseconds patience,
                               const std::function<UniqueFd()>& make) {
  const Clock::time_point deadline = Clock::now() + patience;
  const SocketAddress address = SocketAddress::Local("nccl-gate-heads-" + Digest(key));
  // The counter may be between binding and listening.
  for (; Clock::now() < deadline; std::this_thread::sleep_for(std::chrono::milliseconds(1))) {
    UniqueFd socket = address.NewSocket();
    if (!socket) break;
    if (bind(socket.get(), address.get(), address.size) == 0)
      return CountHeads(std::move(socket), ranks - brought, deadline, make);
    if (connect(socket.get(), address.get(), address.size) != 0) continue;
    UniqueFd file;
    if (!PeerOfSameUser(socket.get()) || !SendValue(socket.get(), brought) ||
        ReceiveNumber(socket.get(), deadline + kTimeToTell, &file) != kAllAreHere)
      break;
    return file;
  }
  return std::nullopt;
}

}  // namespace

bool AllRanksAreHere(const std::string& key, int ranks, int brought,
                     std::chrono::milliseconds patience) {
  return brought == ranks || Gather(key, ranks, brought, patience, [] { return UniqueFd(); });
}

std::optional<UniqueFd> ShareAmongRanks(const std::string& key, int ranks,
                                        std::chrono::milliseconds patience,
                                        const std::function<UniqueFd()>& make) {
  return Gather("sharing " + key, ranks, 1, patience, make);
}

}  // namespace nccl_gate::job
