// usage: roll_call RANKS
// Holds one roll call on loopback, and prints what it cost as JSON. The root is the real one, in a
// process of its own. The ranks are connections from this process, and one has another release.

#include <netinet/in.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <cstdio>
#include <stdexcept>

#include "core/base/thread.h"
#include "core/bootstrap/root.h"
#include "tests/support/peers.h"

namespace nccl_gate::bootstrap {
namespace {

constexpr const char* kName = "0123456789abcdef0123456789abcdef";

[[noreturn]] void ServeAsRoot(const SocketAddress& address, int port_pipe) {
  std::unique_lock lock = loop::Lock();
  const in_port_t port = Root::Own().ExpectOverNetwork(kName, address, std::chrono::seconds(1));
  lock.unlock();
  const auto is_over = [] {
    const std::unique_lock relock = loop::Lock();
    return !Root::Own().Knows(kName);
  };
  _exit(write(port_pipe, &port, sizeof port) > 0 && AwaitCondition(is_over, std::chrono::minutes(1))
            ? 0
            : 1);
}

// The lines that this rank would print.
int AwaitEnd(Connection& rank) {
  for (int lines = 0; rank && AwaitSocket(rank.socket(), POLLIN, std::chrono::seconds(30));) {
    for (const Message& message : rank.Receive()) {
      if (message.at(2) == word::kSay) ++lines;
      if (message.at(2) == word::kAllCame || message.at(2) == word::kLater) return lines;
    }
  }
  throw std::runtime_error("a rank got no answer");
}

void Measure(int count) {
  RaiseSoftLimit(RLIMIT_NOFILE).IgnoreError();
  SocketAddress address{.size = sizeof(sockaddr_in)};
  auto& loopback = reinterpret_cast<sockaddr_in&>(address.storage);
  loopback = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
  int port_pipe[2];
  if (pipe(port_pipe) != 0) throw std::runtime_error("no pipe");
  const pid_t root = fork();
  if (root == 0) ServeAsRoot(address, port_pipe[1]);
  if (read(port_pipe[0], &loopback.sin_port, sizeof loopback.sin_port) <= 0)
    throw std::runtime_error("no root");
  Peers peers = test::PeersOfJob(count, 8);
  peers[count / 3].values[compared::kRelease] = "2.30.7";

  const Clock::time_point start = Clock::now();
  std::vector<Connection> ranks;
  for (const auto& [rank, info] : peers) {
    Connection& connection = ranks.emplace_back(Dial(address), 4096);
    AwaitSocket(connection.socket(), POLLOUT, std::chrono::seconds(30));
    Message join = ToFields(info);
    join.insert(join.begin(), word::kJoin);
    if (!connection.Send(Addressed(kName, rank, join)))
      throw std::runtime_error("a rank cannot call");
  }
  int lines = 0;
  for (Connection& rank : ranks) lines += AwaitEnd(rank);
  ranks[0].Send(Addressed(kName, 0, {word::kSucceeded}));
  ranks.clear();
  rusage usage{};
  wait4(root, nullptr, 0, &usage);
  const std::chrono::duration<double> elapsed = Clock::now() - start;
  std::printf("{\"seconds\": %f, \"root_mib\": %f, \"lines\": %d}\n", elapsed.count(),
              static_cast<double>(usage.ru_maxrss) / 1024, lines);
}

}  // namespace
}  // namespace nccl_gate::bootstrap

int main(int argc, char** argv) try {
  if (argc != 2) throw std::runtime_error("usage: roll_call RANKS");
  nccl_gate::bootstrap::Measure(std::stoi(argv[1]));
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
