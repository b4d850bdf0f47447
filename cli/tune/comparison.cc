#include "cli/tune/comparison.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/base/status_macros.h"

namespace nccl_gate::tune {

double Median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values.at((values.size() - 1) / 2) + values.at(values.size() / 2)) / 2;
}

int CallsPerBatch(double microseconds_per_call) {
  constexpr double kBatchMicroseconds = 1000;
  return static_cast<int>(std::ceil(kBatchMicroseconds / std::max(microseconds_per_call, 10.0)));
}

absl::StatusOr<double> Time(Measurer& measurer, const Batch& batch) {
  ASSIGN_OR_RETURN(const Measurement measurement, measurer.Measure(batch));
  if (!measurement.correct) return absl::DataLossError("the result was wrong");
  return measurement.microseconds;
}

bool Comparison::IsALoss() const {
  return speedup < kLeastTolerated * std::min(control, 1 / control);
}

absl::StatusOr<Comparison> Compare(Measurer& measurer, const Batch& tuned, Measurer& baseline,
                                   Strategy strategy, int rounds) {
  enum Arm { kTuned, kUntuned, kControl, kArmCount };
  Batch batch = tuned;
  // A check leaves the GPUs idle for a while, so it stays out of the timed rounds.
  batch.check = true;
  RETURN_IF_ERROR(Time(measurer, batch).status());
  batch.check = false;

  std::vector<double> untuned;
  std::vector<double> speedups;
  std::vector<double> controls;
  for (int round = 0; round < rounds; ++round) {
    std::array<double, kArmCount> times = {};
    for (int step = 0; step < kArmCount; ++step) {
      // Each arm takes each place, and follows each other arm, about equally often.
      const int arm = (round + (round / kArmCount % 2 + 1) * step) % kArmCount;
      batch.strategy = arm == kTuned ? tuned.strategy : strategy;
      ASSIGN_OR_RETURN(times[arm], Time(arm == kTuned ? measurer : baseline, batch));
    }
    untuned.push_back(times[kUntuned]);
    speedups.push_back(times[kUntuned] / times[kTuned]);
    controls.push_back(times[kUntuned] / times[kControl]);
  }
  return Comparison{Median(untuned), Median(speedups), Median(controls)};
}

absl::StatusOr<Comparison> CompareCarefully(Measurer& measurer, const Batch& tuned,
                                            Measurer& baseline, Strategy strategy, int rounds) {
  constexpr int kCarefulRounds = 21;
  absl::StatusOr<Comparison> first = Compare(measurer, tuned, baseline, strategy, rounds);
  if (!first.ok() || first->speedup >= kLeastTolerated) return first;
  return Compare(measurer, tuned, baseline, strategy, kCarefulRounds);
}

absl::StatusOr<std::vector<Comparison>> CompareWithStock(Measurer& tuned, Measurer& stock,
                                                         std::span<const Batch> batches, int rounds,
                                                         const Setup& setup,
                                                         const StartWithSetup& start) {
  constexpr int kRetries = 2;
  // Each counts as a loss until it has been measured.
  std::vector<Comparison> comparisons(batches.size(), {.speedup = 0, .control = 1});
  const auto measure_losses = [&](Measurer& ours, Measurer& theirs) {
    for (size_t i = 0; i < batches.size(); ++i) {
      if (!comparisons[i].IsALoss()) continue;
      ASSIGN_OR_RETURN(comparisons[i], CompareCarefully(ours, batches[i], theirs, {}, rounds));
    }
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(measure_losses(tuned, stock));
  for (int retry = 0; retry < kRetries; ++retry) {
    if (std::ranges::none_of(comparisons, &Comparison::IsALoss)) break;
    ASSIGN_OR_RETURN(const std::unique_ptr<Measurer> ours, start(setup));
    ASSIGN_OR_RETURN(const std::unique_ptr<Measurer> theirs, start({}));
    RETURN_IF_ERROR(measure_losses(*ours, *theirs));
  }
  return comparisons;
}

}  // namespace nccl_gate::tune
