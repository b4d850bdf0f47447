#include "cli/job/coordinator.h"

#include <netinet/in.h>
#include <poll.h>
#include <sys/resource.h>

#include <algorithm>
#include <cstring>
#include <set>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "core/base/status_macros.h"

namespace nccl_gate::cli {
namespace {

using namespace std::chrono_literals;

// One group's all-reduce, from the order to its first process to the result of its last.
class GroupRun {
 public:
  GroupRun(const std::vector<JobHost>& hosts, const HostGroup& group,
           std::map<int, Connection>& connections, std::chrono::seconds limit)
      : connections_(connections), limit_(limit) {
    for (const int host : group) {
      for (const auto& [rank, gpus] : hosts[host].gpus_of_rank) {
        parts_.push_back({rank, hosts[host].name, absl::StrJoin(gpus, ","), ranks_});
        ranks_ += static_cast<int>(gpus.size());
      }
    }
    Order(parts_.front(), "");
  }

  // False once it has ended.
  bool Advance() {
    for (Part& part : parts_) {
      if (part.is_running) Receive(part);
    }
    // Peers of one that has failed would wait until the limit.
    if (Clock::now() >= stop_at_) {
      stop_at_ = Clock::time_point::max();
      for (const Part& part : parts_) {
        if (part.is_running) connections_.at(part.rank).Send({job_word::kStop});
      }
    }
    return std::ranges::any_of(parts_, &Part::is_running);
  }

  SelfTestRun result{.passed = true};

 private:
  struct Part {
    int rank;
    std::string host;
    std::string gpus;
    int first_rank;
    bool is_running = false;
    Clock::time_point give_up_at;
  };

  void Order(Part& part, const std::string& id) {
    part.is_running = true;
    part.give_up_at = Clock::now() + limit_ + 10s;
    connections_.at(part.rank).Send({job_word::kRun, part.gpus, absl::StrCat(part.first_rank),
                                     absl::StrCat(ranks_), id, absl::StrCat(limit_.count())});
  }

  void Receive(Part& part) {
    Connection& connection = connections_.at(part.rank);
    for (const Message& message : connection ? connection.Receive() : std::vector<Message>()) {
      if (message[0] == job_word::kId && part.first_rank == 0 && !std::exchange(has_id_, true)) {
        for (Part& other : std::span(parts_).subspan(1)) Order(other, message.back());
      } else if (const std::optional<SelfTestRun> run = FromResult(message)) {
        return Finish(part, *run);
      }
    }
    if (connection && Clock::now() < part.give_up_at) return;
    connection = {};
    Finish(part, {.failure = "its process has gone"});
  }

  void Finish(Part& part, const SelfTestRun& run) {
    part.is_running = false;
    if (!result.passed) return;
    if (!run.passed) {
      result = {false, absl::StrCat("on ", part.host, ", ", run.failure), run.last_warning};
      stop_at_ = Clock::now();
    } else if (part.first_rank == 0) {
      result.timings = run.timings;
    }
  }

  std::map<int, Connection>& connections_;
  std::chrono::seconds limit_;
  std::vector<Part> parts_;
  int ranks_ = 0;
  bool has_id_ = false;
  Clock::time_point stop_at_ = Clock::time_point::max();
};

// Many hosts give their own name a loopback address, at which no other host would find them.
bool IsOwnNameOnLoopback(const std::string& host, const SocketAddress& address) {
  const auto& ipv4 = reinterpret_cast<const sockaddr_in&>(address.storage);
  const auto& ipv6 = reinterpret_cast<const sockaddr_in6&>(address.storage);
  const bool is_loopback = ipv4.sin_family == AF_INET
                               ? ntohl(ipv4.sin_addr.s_addr) >> 24 == IN_LOOPBACKNET
                               : IN6_IS_ADDR_LOOPBACK(&ipv6.sin6_addr);
  const bool is_meant = absl::StartsWithIgnoreCase(host, "localhost") || host.starts_with("127.") ||
                        absl::StrContains(host, ':');
  return is_loopback && !is_meant;
}

}  // namespace

int JobHost::gpu_count() const {
  size_t count = 0;
  for (const auto& [rank, gpus] : gpus_of_rank) count += gpus.size();
  return static_cast<int>(count);
}

std::vector<JobHost> HostsOf(const Introductions& introductions) {
  std::vector<JobHost> hosts;
  std::map<std::string_view, size_t> places;
  std::set<std::pair<size_t, std::string_view>> taken;
  for (const auto& [rank, introduction] : introductions) {
    const auto [place, is_new] = places.try_emplace(introduction.info.host_id, hosts.size());
    if (is_new) hosts.push_back({introduction.info.host});
    JobHost& host = hosts[place->second];
    host.ranks.push_back(rank);
    for (int gpu = 0; gpu < std::ssize(introduction.gpu_ids); ++gpu) {
      if (taken.emplace(place->second, introduction.gpu_ids[gpu]).second)
        host.gpus_of_rank[rank].push_back(gpu);
    }
  }
  return hosts;
}

absl::StatusOr<Coordinator> Coordinator::Listen(const Placement& place) {
  RaiseSoftLimit(RLIMIT_NOFILE).IgnoreError();
  ASSIGN_OR_RETURN(SocketAddress address, place.Resolve());
  if (IsOwnNameOnLoopback(place.host, address)) {
    if (address.storage.ss_family == AF_INET) {
      reinterpret_cast<sockaddr_in&>(address.storage).sin_addr.s_addr = INADDR_ANY;
    } else {
      reinterpret_cast<sockaddr_in6&>(address.storage).sin6_addr = in6addr_any;
    }
  }
  UniqueFd listener = nccl_gate::Listen(address);
  if (listener) return Coordinator(place, std::move(listener));
  return absl::UnavailableError(
      absl::StrCat("rank 0 cannot listen at ", place.address(), ": ", std::strerror(errno),
                   "; give its host and a free port as --address HOST:PORT"));
}

void Coordinator::AwaitMessages(const std::vector<Connection>& unauthenticated) {
  const bool is_keep_alive_due = Clock::now() > last_keep_alive_ + 10s;
  if (is_keep_alive_due) last_keep_alive_ = Clock::now();
  std::vector<pollfd> watched = {{listener_.get(), POLLIN}};
  for (auto& [rank, connection] : connections_) {
    if (is_keep_alive_due) connection.Send({job_word::kWait});
    if (connection) watched.push_back({connection.socket(), POLLIN});
  }
  for (const Connection& connection : unauthenticated)
    watched.push_back({connection.socket(), POLLIN});
  poll(watched.data(), watched.size(), 100);
  // An idle connection that has closed stays readable, so without this pause the caller would spin.
  poll(nullptr, 0, 2);
}

Introductions Coordinator::Gather(Clock::duration limit) {
  Introductions introductions;
  std::vector<Connection> unauthenticated;
  for (const auto end = Clock::now() + limit;
       std::ssize(introductions) < place_.size && Clock::now() < end;) {
    AwaitMessages(unauthenticated);
    while (UniqueFd socket{Accept(listener_.get())}) {
      if (std::ssize(unauthenticated) > place_.size + 64)
        unauthenticated.erase(unauthenticated.begin());
      unauthenticated.emplace_back(std::move(socket), kLongestJobMessage);
    }
    for (Connection& connection : unauthenticated) {
      const std::vector<Message> messages = connection.Receive();
      if (messages.empty()) continue;
      const std::optional<Introduction> caller = FromHello(place_.job, messages[0]);
      if (caller && caller->info.ranks == place_.size &&
          introductions.emplace(caller->info.rank, *caller).second)
        connections_[caller->info.rank] = std::move(connection);
      connection = {};
    }
    std::erase_if(unauthenticated, [](const Connection& connection) { return !connection; });
  }
  listener_ = {};
  return introductions;
}

std::vector<SelfTestRun> Coordinator::Run(const std::vector<JobHost>& hosts,
                                          const std::vector<HostGroup>& groups,
                                          std::chrono::seconds limit) {
  std::vector<GroupRun> runs;
  runs.reserve(groups.size());
  for (const HostGroup& group : groups) runs.emplace_back(hosts, group, connections_, limit);
  for (bool goes_on = true; std::exchange(goes_on, false);) {
    AwaitMessages();
    for (GroupRun& run : runs) goes_on |= run.Advance();
  }
  std::vector<SelfTestRun> results(runs.size());
  std::ranges::transform(runs, results.begin(), &GroupRun::result);
  return results;
}

void Coordinator::End(int exit_status) {
  for (auto& [rank, connection] : connections_)
    connection.Send({job_word::kEnd, absl::StrCat(exit_status)});
}

}  // namespace nccl_gate::cli
