#include "cli/tune/host_search.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "core/base/process.h"
#include "core/base/status_macros.h"

namespace nccl_gate::tune {
namespace {

using tuner::HostForm;
using tuner::HostRange;
using tuner::HostShape;

constexpr int kScreeningRounds = 5;
// A later shape occupies more of the GPU or takes a second trip, which must pay.
constexpr double kWorthAChange = 1.03;
// Until a size has been timed, the fastest PCIe link stands in for it.
constexpr double kMostBytesInAMicrosecond = 64'000;

SweepOptions SizesFor(HostFamily family, SweepOptions options) {
  // Below it, filling and draining a pipeline takes longer than the link does.
  constexpr uint64_t kLeastPipelinedBytes = 256 << 10;
  options.collectives = {Collective::kAllReduce};
  options.has_half_steps = false;
  if (family == HostFamily::kWhole)
    options.max_bytes = std::min(options.max_bytes, tuner::kMostHostBytes);
  while (family == HostFamily::kPipelined && options.min_bytes < kLeastPipelinedBytes)
    options.min_bytes *= 2;
  return options;
}

std::vector<HostShape> PipelinedShapesFor(const SweepOptions& options) {
  std::vector<HostShape> shapes = {{HostForm::kPipelined, 16}, {HostForm::kPipelined, 32},
                                   {HostForm::kCoded, 16},     {HostForm::kCoded, 32},
                                   {HostForm::kCopied, 64},    {HostForm::kCodedCopied, 64}};
  // Threads of one GPU share its queues of copies, and would hang in them.
  if (options.shares_gpu) std::erase_if(shapes, std::mem_fn(&HostShape::is_copied));
  if (options.usages.front().type != ElementType::kBfloat16)
    std::erase_if(shapes, std::mem_fn(&HostShape::is_coded));
  return shapes;
}

std::vector<HostShape> WholeShapesFor(int ranks) {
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
  HostSearcher(HostFamily family, const tuner::Profile& profile, const SweepOptions& options,
               const StartWithSetup& start, const ProgressCallback& progress)
      : profile_(profile),
        options_(SizesFor(family, options)),
        start_(start),
        progress_(progress),
        result_{family} {
    for (Point& point : MakePoints(options_)) result_.points.push_back({std::move(point)});
  }

  absl::StatusOr<HostSearch> Run(std::chrono::milliseconds check_time) {
    for (const HostShape shape : result_.family == HostFamily::kWhole
                                     ? WholeShapesFor(profile_.measured_under.value().ranks)
                                     : PipelinedShapesFor(options_)) {
      progress_(0, "the host all-reduce: " + Describe(shape));
      RETURN_IF_ERROR(Screen(shape));
    }
    for (int run = 1; run <= options_.runs; ++run) {
      progress_(0.2 + 0.4 * (run - 1) / options_.runs,
                absl::StrCat("the host all-reduce: run ", run, " of ", options_.runs));
      RETURN_IF_ERROR(Confirm(/*tries_other_usages=*/run == options_.runs));
    }
    for (const HostPoint& point : result_.points) {
      if (point.Kept())
        Extend(result_.ranges, {point.size.ProvenFrom(), point.size.ProvenTo(), point.shape});
    }
    if (!result_.ranges.empty()) RETURN_IF_ERROR(CheckAtLength(check_time));
    return std::move(result_);
  }

 private:
  absl::StatusOr<std::unique_ptr<Measurer>> StartWith(const std::vector<HostRange>& ranges) const {
    tuner::Profile profile = profile_;
    profile.host_all_reduce.insert(profile.host_all_reduce.begin(), ranges.begin(), ranges.end());
    return start_({.profile = std::move(profile)});
  }

  Batch BatchAt(const HostPoint& point, uint64_t bytes) const {
    Batch batch = BatchFor(point.size, bytes);
    batch.strategy = {Strategy::kProfile};
    if (point.size.screened_microseconds == 0)
      batch.calls = CallsPerBatch(static_cast<double>(bytes) / kMostBytesInAMicrosecond);
    batch.times_activations = result_.family == HostFamily::kPipelined;
    return batch;
  }

  absl::Status Screen(HostShape shape) {
    ASSIGN_OR_RETURN(const std::unique_ptr<Measurer> host,
                     StartWith({{options_.min_bytes, options_.max_bytes, shape}}));
    for (HostPoint& point : result_.points) {
      double& best = point.size.screened_microseconds;
      std::vector<double> times;
      for (int round = 0; round < kScreeningRounds; ++round) {
        ASSIGN_OR_RETURN(times.emplace_back(), Time(*host, BatchAt(point, point.size.bytes)));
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
    ASSIGN_OR_RETURN(const std::unique_ptr<Measurer> nccl, StartWith({}));
    ASSIGN_OR_RETURN(const std::unique_ptr<Measurer> host, StartWith(ranges));
    for (HostPoint& point : result_.points) {
      if (point.has_lost) continue;
      RETURN_IF_ERROR(ConfirmPoint(point, *host, *nccl, tries_other_usages));
    }
    return absl::OkStatus();
  }

  absl::Status ConfirmPoint(HostPoint& point, Measurer& host, Measurer& nccl,
                            bool tries_other_usages) const {
    Point& size = point.size;
    const auto compare = [&](uint64_t bytes, int rounds) {
      return Compare(host, BatchAt(point, bytes), nccl, {Strategy::kProfile}, rounds);
    };
    // The high edge itself is the next point's.
    const uint64_t highest = std::max(size.high_edge - SizeOf(size.usage.type), size.bytes);
    ASSIGN_OR_RETURN(const bool gains, ConfirmGain(size, highest, compare));
    point.has_lost = !gains;
    if (point.has_lost) return absl::OkStatus();

    for (size_t i = 1; tries_other_usages && i < options_.usages.size(); ++i) {
      Batch batch = BatchAt(point, size.bytes);
      batch.usage = options_.usages[i];
      ASSIGN_OR_RETURN(const Comparison other,
                       CompareCarefully(host, batch, nccl, batch.strategy, kSideRounds));
      point.has_lost |= other.IsALoss();
    }
    return absl::OkStatus();
  }

  absl::Status CheckAtLength(std::chrono::milliseconds time) {
    ASSIGN_OR_RETURN(const std::unique_ptr<Measurer> host, StartWith(result_.ranges));
    const Clock::time_point begun = Clock::now();
    for (uint32_t series = 1; series == 1 || Clock::now() - begun < time; ++series) {
      const double done = std::min(1.0, (Clock::now() - begun) / (1.0 * time));
      progress_(0.6 + 0.4 * done, "checking every element of the host all-reduce");
      ASSIGN_OR_RETURN(const Measurement checked, host->Measure({.checked_series = series}));
      result_.checked_sums += checked.checked_sums;
      result_.checked_elements += checked.checked_elements;
    }
    return absl::OkStatus();
  }

  const tuner::Profile& profile_;
  const SweepOptions options_;
  const StartWithSetup& start_;
  const ProgressCallback& progress_;
  HostSearch result_;
};

}  // namespace

bool HasSizesFor(HostFamily family, const SweepOptions& options) {
  const SweepOptions sizes = SizesFor(family, options);
  return sizes.min_bytes <= sizes.max_bytes;
}

absl::StatusOr<int> ChooseNumaNode(std::span<const int> nodes, tuner::Profile profile,
                                   const SweepOptions& options, const StartWithSetup& start) {
  if (nodes.size() < 2) return tuner::kAny;
  const uint64_t bytes = std::min(options.max_bytes, tuner::kMostHostBytes);
  profile.host_all_reduce = {{bytes, bytes, {HostForm::kTwoShot, 32}}};
  const Batch batch = {
      .collective = Collective::kAllReduce,
      .bytes = bytes,
      .strategy = {Strategy::kProfile},
      .calls = CallsPerBatch(static_cast<double>(bytes) / kMostBytesInAMicrosecond),
      .usage = options.usages.front()};
  std::unique_ptr<Measurer> best;
  int best_node = tuner::kAny;
  for (const int node : nodes) {
    profile.host_numa_node = node;
    ASSIGN_OR_RETURN(std::unique_ptr<Measurer> next, start({.profile = profile}));
    if (best) {
      ASSIGN_OR_RETURN(const Comparison against_best,
                       Compare(*next, batch, *best, batch.strategy, kScreeningRounds));
      if (against_best.speedup <= kLeastSpeedup) continue;
    }
    best = std::move(next);
    best_node = node;
  }
  return best_node;
}

absl::StatusOr<HostSearch> SearchHostAllReduce(HostFamily family, const tuner::Profile& profile,
                                               const SweepOptions& options,
                                               std::chrono::milliseconds check_time,
                                               const StartWithSetup& start,
                                               const ProgressCallback& progress) {
  if (const int ranks = profile.measured_under.value().ranks; ranks > tuner::kMostHostRanks) {
    return absl::FailedPreconditionError(
        absl::StrCat("it is for at most ", tuner::kMostHostRanks, " ranks, and there are ", ranks));
  }
  return HostSearcher(family, profile, options, start, progress).Run(check_time);
}

}  // namespace nccl_gate::tune
