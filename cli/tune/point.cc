#include "cli/tune/point.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "core/base/status_macros.h"
#include "core/base/text.h"

namespace nccl_gate::tune {
namespace {

double MedianOf(const std::vector<Comparison>& runs, auto figure) {
  std::vector<double> values(runs.size());
  std::ranges::transform(runs, values.begin(), figure);
  return Median(values);
}

// NCCL's own choice changes between the sizes of the sweep, and may be the better one there.
bool HoldsUp(const std::vector<double>& speedups) {
  return !speedups.empty() && Median(speedups) >= 1 &&
         std::ranges::min(speedups) >= kLeastTolerated;
}

}  // namespace

double Point::Noise() const {
  return MedianOf(runs,
                  [](const Comparison& run) { return std::max(run.control, 1 / run.control) - 1; });
}

bool Point::WonEveryRun() const {
  if (runs.empty()) return false;
  const double needed = std::max(kLeastSpeedup, 1 + Noise());
  return std::ranges::all_of(runs, [&](const Comparison& run) { return run.speedup > needed; });
}

uint64_t Point::ProvenFrom() const { return HoldsUp(low_edge_speedups) ? low_edge : bytes; }
uint64_t Point::ProvenTo() const { return HoldsUp(high_edge_speedups) ? high_edge - 1 : bytes; }

double Point::MedianSpeedup() const { return MedianOf(runs, &Comparison::speedup); }

double Point::UntunedMicroseconds() const {
  if (proof) return proof->untuned_microseconds;
  if (runs.empty()) return screened_microseconds;
  return MedianOf(runs, &Comparison::untuned_microseconds);
}

double Point::Speedup() const {
  if (proof) return proof->speedup;
  return Kept() ? MedianSpeedup() : 1;
}

std::string Label(const Point& point) {
  return absl::StrCat(Name(point.collective), " ", FormatBytes(point.bytes));
}

Batch BatchFor(const Point& point, uint64_t bytes) {
  return {.collective = point.collective,
          .bytes = bytes,
          .strategy = point.challenger ? Strategy{Strategy::kFixed, *point.challenger} : Strategy{},
          .calls = CallsPerBatch(point.screened_microseconds),
          .usage = point.usage};
}

absl::StatusOr<bool> ConfirmGain(
    Point& point, uint64_t high_edge,
    absl::FunctionRef<absl::StatusOr<Comparison>(uint64_t bytes, int rounds)> compare) {
  constexpr int kRounds = 9;
  ASSIGN_OR_RETURN(const Comparison run, compare(point.bytes, kRounds));
  point.runs.push_back(run);
  if (run.speedup <= kLeastSpeedup) return false;
  for (auto [edge, speedups] : {std::pair(point.low_edge, &point.low_edge_speedups),
                                std::pair(high_edge, &point.high_edge_speedups)}) {
    if (edge == point.bytes) continue;
    ASSIGN_OR_RETURN(const Comparison at_edge, compare(edge, kSideRounds));
    speedups->push_back(at_edge.speedup);
  }
  return true;
}

std::vector<tuner::Rule> MakeRules(const std::vector<Point>& points) {
  std::vector<tuner::Rule> rules;
  for (const Point& point : points) {
    if (!point.Kept()) continue;
    const tuner::Rule rule = {
        .collective = point.collective,
        .min_bytes = point.ProvenFrom(),
        .max_bytes = point.ProvenTo(),
        .choice = *point.challenger,
        // NCCL asks about a group by its total size, and many small calls are not one large one.
        .pipelined_ops = 1};
    if (!rules.empty() && rules.back().collective == rule.collective &&
        rules.back().choice == rule.choice && rules.back().max_bytes + 1 == rule.min_bytes) {
      rules.back().max_bytes = rule.max_bytes;
    } else {
      rules.push_back(rule);
    }
  }
  return rules;
}

}  // namespace nccl_gate::tune
