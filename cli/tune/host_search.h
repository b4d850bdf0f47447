// Finds the sizes at which the host all-reduce beats NCCL at its best, and checks it there.
#pragma once

#include <chrono>
#include <vector>

#include "cli/tune/sweep.h"

namespace nccl_gate::tune {

struct HostPoint {
  Point size;  // Its runs and edges are those of `shape` against the tuned NCCL.
  tuner::HostShape shape;
  bool has_lost = false;  // In one run, or in another usage.

  bool Kept() const { return !has_lost && size.WonEveryRun(); }
};

struct HostSearch {
  std::vector<HostPoint> points;
  std::vector<tuner::HostRange> ranges;
  uint64_t checked_sums = 0;
  uint64_t checked_elements = 0;
};

// Every measurement goes through the library, with a profile, as in a job. `profile` is the one to
// beat. A wrong element anywhere is an error.
absl::StatusOr<HostSearch> SearchHostAllReduce(const tuner::Profile& profile,
                                               const SweepOptions& options,
                                               std::chrono::milliseconds check_time,
                                               const StartWithSetup& start,
                                               const ProgressCallback& progress);

}  // namespace nccl_gate::tune
