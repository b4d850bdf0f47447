// Finds the sizes at which the host all-reduce beats NCCL at its best, and checks it there.
#pragma once

#include <chrono>
#include <vector>

#include "cli/tune/sweep.h"

namespace nccl_gate::tune {

struct HostPoint {
  Point size;  // Its runs and edges are those of `shape` against the profile to beat.
  tuner::HostShape shape;
  bool has_lost = false;  // In one run, or in another usage.

  bool Kept() const { return !has_lost && size.WonEveryRun(); }
};

// The forms that hold a whole message, which are searched first, and the pipelined ones.
enum class HostFamily { kWhole, kPipelined };

struct HostSearch {
  HostFamily family;
  std::vector<HostPoint> points;
  std::vector<tuner::HostRange> ranges;
  uint64_t checked_sums = 0;
  uint64_t checked_elements = 0;
};

// Whether any of the sweep's sizes is for that family.
bool HasSizesFor(HostFamily family, const SweepOptions& options);

// The one of `nodes` on which the host memory is fastest, or kAny if there is no choice.
absl::StatusOr<int> ChooseNumaNode(std::span<const int> nodes, tuner::Profile profile,
                                   const SweepOptions& options, const StartWithSetup& start);

// Every measurement goes through the library, with a profile, as in a job. `profile` is the one to
// beat, and the ranges that are found go before its own. A wrong element anywhere is an error.
absl::StatusOr<HostSearch> SearchHostAllReduce(HostFamily family, const tuner::Profile& profile,
                                               const SweepOptions& options,
                                               std::chrono::milliseconds check_time,
                                               const StartWithSetup& start,
                                               const ProgressCallback& progress);

}  // namespace nccl_gate::tune
