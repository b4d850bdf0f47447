#pragma once

#include <map>

#include "cli/job/fault_search.h"
#include "cli/job/launcher.h"
#include "cli/job/messages.h"

namespace nccl_gate::cli {

// By rank.
using Introductions = std::map<int, Introduction>;

struct JobHost {
  std::string name;
  std::vector<int> ranks;
  // The GPUs that each rank tests. A GPU that several ranks see goes to the first of them.
  std::map<int, std::vector<int>> gpus_of_rank;

  int gpu_count() const;
};

std::vector<JobHost> HostsOf(const Introductions& introductions);

// Rank 0's connections to all processes of the job, its own included.
class Coordinator {
 public:
  static absl::StatusOr<Coordinator> Listen(const Placement& place);

  // Those that come within the limit.
  Introductions Gather(Clock::duration limit);
  // One all-reduce for each group, side by side.
  std::vector<SelfTestRun> Run(const std::vector<JobHost>& hosts,
                               const std::vector<HostGroup>& groups, std::chrono::seconds limit);
  void End(int exit_status);

 private:
  Coordinator(Placement place, UniqueFd listener)
      : place_(std::move(place)), listener_(std::move(listener)) {}

  // Returns when a connection has something to read, or after a moment.
  void AwaitMessages(const std::vector<Connection>& unauthenticated = {});

  Placement place_;
  UniqueFd listener_;
  std::map<int, Connection> connections_;
  Clock::time_point last_keep_alive_;
};

}  // namespace nccl_gate::cli
