#pragma once

#include <string>
#include <vector>

#include "cli/tune/point.h"

namespace nccl_gate::tune {

struct SweepOptions {
  std::vector<Collective> collectives;
  uint64_t min_bytes;  // Doubled for as long as it stays within `max_bytes`.
  uint64_t max_bytes;
  int runs = 3;  // Fresh processes in which a rule has to win again.
  // The first decides. A rule must be right in the others, and no slower.
  std::vector<Usage> usages = {Usage()};
  // Also measure the first collective halfway between those sizes. NCCL's time rises in steps, so
  // the best choice for a power of two is often not the best for its neighbours.
  bool has_half_steps = false;
  bool shares_gpu = false;
};

struct SweepResult {
  tuner::Fingerprint fingerprint;
  std::vector<Point> points;
  std::vector<std::string> failures;  // Choices that hung, crashed or computed a wrong result.
};

std::vector<Point> MakePoints(const SweepOptions& options);

// Screens every point, then measures the challengers again. A choice that fails is left out of
// its collective; a failure of NCCL's own choice ends the sweep.
absl::StatusOr<SweepResult> Sweep(const SweepOptions& options, const StartMeasurer& start,
                                  const ProgressCallback& progress);

}  // namespace nccl_gate::tune
