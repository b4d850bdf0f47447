#include "cli/tune/host_search.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "core/base/process.h"

namespace nccl_gate::tune {
namespace {

using tuner::HostForm;
using tuner::HostRange;
using tuner::HostShape;

constexpr int kScreeningRounds = 5;
constexpr int kHostRounds = 9;
constexpr int kHostEdgeRounds = 3;
// A later shape occupies more of the GPU or takes a second trip, which must pay.
constexpr double kWorthAChange = 1.03;

std::vector<HostShape> ShapesFor(int ranks) {
  std::vector<HostShape> shapes;
  for (const HostForm form : {HostForm::kOneShot, HostForm::kPerPeer, HostForm::kTwoShot}) {
    // Two ranks move the same bytes in any form.
    if (form != HostForm::kOneShot && ranks == 2) break;
    for (const int blocks : {32, tuner::kMostHostBlocks}) shapes.push_back({form, blocks});
  }
  return shapes;
}

void Extend(std::vector<HostRange>& ranges, const HostRange& range) {
  if (!ranges.empty() && ranges.back().shape == range.shape &&
      ranges.back().max_bytes + 1 == range.min_bytes) {
    ranges.back().max_bytes = range.max_bytes;
  } else {
    ranges.push_back(range);
  }
}

class HostSearcher {
 public:
  HostSearcher(const tuner::Profile& profile, const SweepOptions& options,
               const StartWithSetup& start, const ProgressCallback& progress)
      : profile_(profile), options_(options), start_(start), progress_(progress) {
    options_.collectives = {Collective::kAllReduce};
    options_.has_half_steps = false;
    options_.max_bytes = std::min(options.max_bytes, tuner::kMostHostBytes);
    for (Point& point : MakePoints(options_)) result_.points.push_back({std::move(point)});
  }

  absl::StatusOr<HostSearch> Run(std::chrono::milliseconds check_time) {
    absl::Status status;
    for (const HostShape shape : ShapesFor(profile_.measured_under.value().ranks)) {
      progress_(0, "the host all-reduce: " + Describe(shape));
      if (status.ok()) status = Screen(shape);
    }
    for (int run = 1; run <= options_.runs && status.ok(); ++run) {
      progress_(0.2 + 0.4 * (run - 1) / options_.runs,
                absl::StrCat("the host all-reduce: run ", run, " of ", options_.runs));
      status = Confirm(/*tries_other_usages=*/run == options_.runs);
    }
    if (!status.ok()) return status;
    for (const HostPoint& point : result_.points) {
      if (point.Kept())
        Extend(result_.ranges, {point.size.ProvenFrom(), point.size.ProvenTo(), point.shape});
    }
    if (!result_.ranges.empty()) status = CheckAtLength(check_time);
    if (!status.ok()) return status;
    return std::move(result_);
  }

 private:
  absl::StatusOr<std::unique_ptr<Measurer>> StartWith(std::vector<HostRange> ranges) const {
    tuner::Profile profile = profile_;
    profile.host_all_reduce = std::move(ranges);
    return start_({.profile = std::move(profile)});
  }

  static Batch BatchAt(const HostPoint& point, uint64_t bytes) {
    Batch batch = BatchFor(point.size, bytes);
    batch.strategy = {Strategy::kProfile};
    return batch;
  }

  absl::Status Screen(HostShape shape) {
    const absl::StatusOr<std::unique_ptr<Measurer>> host =
        StartWith({{options_.min_bytes, options_.max_bytes, shape}});
    if (!host.ok()) return host.status();
    for (HostPoint& point : result_.points) {
      double& best = point.size.screened_microseconds;
      std::vector<double> times;
      for (int round = 0; round < kScreeningRounds; ++round) {
        const absl::StatusOr<double> time = Time(**host, BatchAt(point, point.size.bytes));
        if (!time.ok()) return time.status();
        times.push_back(*time);
      }
      if (best != 0 && Median(times) * kWorthAChange >= best) continue;
      best = Median(times);
      point.shape = shape;
    }
    return absl::OkStatus();
  }

  absl::Status Confirm(bool tries_other_usages) {
    std::vector<HostRange> ranges;
    for (const auto& [size, shape, has_lost] : result_.points)
      Extend(ranges, {size.low_edge, std::max(size.high_edge - 1, size.bytes), shape});
    const absl::StatusOr<std::unique_ptr<Measurer>> nccl = StartWith({});
    if (!nccl.ok()) return nccl.status();
    const absl::StatusOr<std::unique_ptr<Measurer>> host = StartWith(std::move(ranges));
    if (!host.ok()) return host.status();
    for (HostPoint& point : result_.points) {
      if (point.has_lost) continue;
      absl::Status status = ConfirmPoint(point, **host, **nccl, tries_other_usages);
      if (!status.ok()) return status;
    }
    return absl::OkStatus();
  }

  absl::Status ConfirmPoint(HostPoint& point, Measurer& host, Measurer& nccl,
                            bool tries_other_usages) const {
    Point& size = point.size;
    const auto compare = [&](uint64_t bytes, int rounds) {
      return CompareWith(host, BatchAt(point, bytes), nccl, {Strategy::kProfile}, rounds);
    };
    const absl::StatusOr<Comparison> run = compare(size.bytes, kHostRounds);
    if (!run.ok()) return run.status();
    size.runs.push_back(*run);
    point.has_lost = run->speedup <= kLeastSpeedup;
    if (point.has_lost) return absl::OkStatus();

    // The high edge itself is the next point's.
    const uint64_t highest = std::max(size.high_edge - SizeOf(size.usage.type), size.bytes);
    for (auto [edge, speedups] : {std::pair(size.low_edge, &size.low_edge_speedups),
                                  std::pair(highest, &size.high_edge_speedups)}) {
      if (edge == size.bytes) continue;
      const absl::StatusOr<Comparison> at_edge = compare(edge, kHostEdgeRounds);
      if (!at_edge.ok()) return at_edge.status();
      speedups->push_back(at_edge->speedup);
    }
    for (size_t i = 1; tries_other_usages && i < options_.usages.size(); ++i) {
      Batch batch = BatchAt(point, size.bytes);
      batch.usage = options_.usages[i];
      const absl::StatusOr<Comparison> other =
          CompareCarefully(host, batch, nccl, batch.strategy, kHostEdgeRounds);
      if (!other.ok()) return other.status();
      point.has_lost |= other->IsALoss();
    }
    return absl::OkStatus();
  }

  absl::Status CheckAtLength(std::chrono::milliseconds time) {
    const absl::StatusOr<std::unique_ptr<Measurer>> host = StartWith(result_.ranges);
    if (!host.ok()) return host.status();
    const Clock::time_point begun = Clock::now();
    for (uint32_t series = 1; series == 1 || Clock::now() - begun < time; ++series) {
      const double done = std::min(1.0, (Clock::now() - begun) / (1.0 * time));
      progress_(0.6 + 0.4 * done, "checking every element of the host all-reduce");
      const absl::StatusOr<Measurement> checked = (*host)->Measure({.checked_series = series});
      if (!checked.ok()) return checked.status();
      result_.checked_sums += checked->checked_sums;
      result_.checked_elements += checked->checked_elements;
    }
    return absl::OkStatus();
  }

  const tuner::Profile& profile_;
  SweepOptions options_;
  const StartWithSetup& start_;
  const ProgressCallback& progress_;
  HostSearch result_;
};

}  // namespace

absl::StatusOr<HostSearch> SearchHostAllReduce(const tuner::Profile& profile,
                                               const SweepOptions& options,
                                               std::chrono::milliseconds check_time,
                                               const StartWithSetup& start,
                                               const ProgressCallback& progress) {
  if (const int ranks = profile.measured_under.value().ranks; ranks > tuner::kMostHostRanks) {
    return absl::FailedPreconditionError(
        absl::StrCat("it is for at most ", tuner::kMostHostRanks, " ranks, and there are ", ranks));
  }
  return HostSearcher(profile, options, start, progress).Run(check_time);
}

}  // namespace nccl_gate::tune
