#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "cli/tune/comparison.h"

namespace nccl_gate::tune {

// A rule has to gain this much even where the noise is less.
inline constexpr double kLeastSpeedup = 1.01;

// For the checks beside a point's own run: at its edges, and in other usages.
inline constexpr int kSideRounds = 3;

// What the sweep has learnt about one collective at one size.
struct Point {
  Collective collective;
  uint64_t bytes;
  // The ends of the range that a rule for this size would cover.
  uint64_t low_edge;
  uint64_t high_edge;
  Usage usage;  // The one that decides.

  std::optional<Choice> untuned_choice;  // NCCL 2.21 does not tell.
  double screened_microseconds = 0;      // Untuned.
  std::optional<Choice> challenger;      // The fastest in the screening, if NCCL's was not.

  // The challenger against NCCL: one entry for each fresh process.
  std::vector<Comparison> runs;
  std::vector<double> low_edge_speedups;
  std::vector<double> high_edge_speedups;
  // The finished profile against NCCL alone, where it has settings.
  std::optional<Comparison> proof;

  // How far two untuned measurements are apart, as a fraction.
  double Noise() const;
  // By more than the noise.
  bool WonEveryRun() const;
  bool Kept() const { return challenger && WonEveryRun(); }
  // The first and the last size that the measurements speak for.
  uint64_t ProvenFrom() const;
  uint64_t ProvenTo() const;
  double MedianSpeedup() const;
  double UntunedMicroseconds() const;
  // 1 with neither a rule nor settings.
  double Speedup() const;
};

// "allreduce 64 KiB".
std::string Label(const Point& point);

// With the point's challenger, if it has one.
Batch BatchFor(const Point& point, uint64_t bytes);

// Adds one run at the point's size. If that is a gain, it also measures at the low edge and at
// `high_edge`, and returns true.
absl::StatusOr<bool> ConfirmGain(
    Point& point, uint64_t high_edge,
    absl::FunctionRef<absl::StatusOr<Comparison>(uint64_t bytes, int rounds)> compare);

// For the points that are kept, in ascending order of size. Neighbours that agree are merged.
std::vector<tuner::Rule> MakeRules(const std::vector<Point>& points);

}  // namespace nccl_gate::tune
