#pragma once

#include <vector>

#include "cli/tune/measurer.h"

namespace nccl_gate::tune {

// Medians over interleaved rounds in one communicator.
struct Comparison {
  double untuned_microseconds;
  double tuned_microseconds;
  double speedup;  // Untuned over tuned, round by round.
  double control;  // Untuned over untuned again: 1 on a quiet machine.
};

double Median(std::vector<double> values);

// Enough calls that starting and ending a batch hardly counts.
int CallsPerBatch(double microseconds_per_call);

// The time of a call. A wrong result is an error.
absl::StatusOr<double> Time(Measurer& measurer, const Batch& batch);

// Compares `tuned` with the same batch untuned. The tuned result is checked once.
absl::StatusOr<Comparison> Compare(Measurer& measurer, const Batch& tuned, int rounds);

}  // namespace nccl_gate::tune
