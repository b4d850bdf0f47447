#pragma once

#include <span>
#include <vector>

#include "cli/tune/measurer.h"

namespace nccl_gate::tune {

// No call may run at less than this of its untuned speed.
inline constexpr double kLeastTolerated = 0.975;

// Medians over interleaved rounds.
struct Comparison {
  double untuned_microseconds;
  double speedup;  // Untuned over tuned, round by round.
  double control;  // Untuned over untuned again: 1 on a quiet machine.

  // By more than the control strays.
  bool IsALoss() const;
};

double Median(std::vector<double> values);

// Enough calls that starting and ending a batch hardly counts.
int CallsPerBatch(double microseconds_per_call);

// The time of a call. A wrong result is an error.
absl::StatusOr<double> Time(Measurer& measurer, const Batch& batch);

// Compares `tuned` with the same batch under `strategy` in `baseline`, which may be the same
// process. The tuned result is checked once.
absl::StatusOr<Comparison> Compare(Measurer& measurer, const Batch& tuned, Measurer& baseline,
                                   Strategy strategy, int rounds);

// Likewise, but what looks like a loss is measured again, longer.
absl::StatusOr<Comparison> CompareCarefully(Measurer& measurer, const Batch& tuned,
                                            Measurer& baseline, Strategy strategy, int rounds);

// Compares each batch in `tuned`, which was started with `setup`, with NCCL alone in `stock`. Where
// its buffers land shifts a process's speed by more than is tolerated. So a loss is measured again
// in fresh processes, and stands only if it is there each time.
absl::StatusOr<std::vector<Comparison>> CompareWithStock(Measurer& tuned, Measurer& stock,
                                                         std::span<const Batch> batches, int rounds,
                                                         const Setup& setup,
                                                         const StartWithSetup& start);

}  // namespace nccl_gate::tune
