#pragma once

#include <atomic>
#include <functional>

#include "cli/doctor/rank.h"

namespace nccl_gate {

// Where the ranks of one machine meet, as threads or as forks.
class Meeting {
 public:
  explicit Meeting(int ranks) : ranks_(ranks) {}

  void AwaitAll();
  // Every rank calls it, and gets the id that rank 0 makes.
  nccl::UniqueId NewId(const Rank& rank);

 private:
  const int ranks_;
  std::atomic<int> arrivals_ = 0;
  nccl::UniqueId id_{};
};

enum class RankKind { kProcesses, kThreads };

// Runs `body` for each rank. The first failure is printed as "rank N: WHAT", ends the others, and
// makes the status 1. For processes, the caller must not have started CUDA.
int RunRanks(RankKind kind, int ranks, const std::function<void(int index, Meeting&)>& body);

}  // namespace nccl_gate
