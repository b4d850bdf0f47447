#include "cli/tune/sweep.h"

#include <algorithm>
#include <map>
#include <span>

#include "absl/strings/str_cat.h"
#include "cli/tune/screening.h"
#include "core/base/status_macros.h"

namespace nccl_gate::tune {
namespace {

// Leaves the point without a challenger if that is no gain, or a loss in another usage.
absl::Status Confirm(Measurer& measurer, Point& point, std::span<const Usage> other_usages) {
  const auto compare = [&](uint64_t bytes, int rounds) {
    return Compare(measurer, BatchFor(point, bytes), measurer, {}, rounds);
  };
  ASSIGN_OR_RETURN(bool holds, ConfirmGain(point, point.high_edge, compare));
  for (size_t i = 0; holds && i < other_usages.size(); ++i) {
    Batch batch = BatchFor(point, point.bytes);
    batch.usage = other_usages[i];
    ASSIGN_OR_RETURN(const Comparison other,
                     CompareCarefully(measurer, batch, measurer, {}, kSideRounds));
    holds = !other.IsALoss();
  }
  if (!holds) point.challenger.reset();
  return absl::OkStatus();
}

std::vector<uint64_t> SizesOf(Collective collective, const SweepOptions& options) {
  const bool is_fine = options.has_half_steps && collective == options.collectives.front();
  std::vector<uint64_t> sizes;
  for (uint64_t bytes = options.min_bytes; bytes < options.max_bytes; bytes *= 2) {
    sizes.push_back(bytes);
    // The least size may be one token of a model, and no step has one and a half.
    if (is_fine && bytes > options.min_bytes && bytes * 3 / 2 < options.max_bytes)
      sizes.push_back(bytes * 3 / 2);
  }
  // A server's largest batch is among its commonest.
  sizes.push_back(options.max_bytes);
  return sizes;
}

// Passes batches on to the current process, and remembers the last, which takes the blame.
class Sweeper : public Measurer {
 public:
  Sweeper(const SweepOptions& options, const StartMeasurer& start, const ProgressCallback& progress)
      : runs_(options.runs), usages_(options.usages), start_(start), progress_(progress) {
    result_.points = MakePoints(options);
  }

  absl::StatusOr<SweepResult> Run() {
    RETURN_IF_ERROR(ScreenAll());
    for (int run = 1; run <= runs_; ++run) RETURN_IF_ERROR(ConfirmAll(run));
    progress_(1, "done");
    return std::move(result_);
  }

  tuner::Fingerprint fingerprint() const override { return result_.fingerprint; }
  Transport transport() const override { return process_->transport(); }
  Setup setup() const override { return process_->setup(); }

  absl::StatusOr<Measurement> Measure(const Batch& batch) override {
    last_strategy_ = batch.strategy;
    return process_->Measure(batch);
  }

 private:
  absl::Status ScreenAll() {
    std::optional<Choice> favourite;
    for (size_t i = 0; i < result_.points.size();) {
      Point& point = result_.points[i];
      Report(0, i, "trying " + Label(point));
      RETURN_IF_ERROR(StartIfNeeded());
      const absl::Status status = Screen(*this, excluded_[point.collective], favourite, point);
      if (status.ok()) {
        favourite = point.challenger;
        ++i;
      } else {
        RETURN_IF_ERROR(Blame(point, status));
      }
    }
    return absl::OkStatus();
  }

  absl::Status ConfirmAll(int run) {
    process_.reset();
    for (size_t i = 0; i < result_.points.size(); ++i) {
      Point& point = result_.points[i];
      if (!point.challenger) continue;
      Report(run, i, absl::StrCat("run ", run, " of ", runs_, ": ", Label(point)));
      RETURN_IF_ERROR(StartIfNeeded());
      const absl::Status status =
          Confirm(*this, point, usages_.subspan(run == runs_ ? 1 : usages_.size()));
      if (!status.ok()) RETURN_IF_ERROR(Blame(point, status));
    }
    return absl::OkStatus();
  }

  absl::Status StartIfNeeded() {
    if (process_) return absl::OkStatus();
    ASSIGN_OR_RETURN(process_, start_());
    const tuner::Fingerprint now = process_->fingerprint();
    if (result_.fingerprint.ranks == 0) result_.fingerprint = now;
    if (now == result_.fingerprint) return absl::OkStatus();
    return absl::AbortedError(absl::StrCat("the GPUs or the gate's plan changed during the sweep; ",
                                           "the plan was \"", result_.fingerprint.plan,
                                           "\" and is \"", now.plan, "\""));
  }

  // Excludes the choice that failed. An error if it was NCCL's own.
  absl::Status Blame(const Point& failed, const absl::Status& failure) {
    process_.reset();
    if (last_strategy_.kind != Strategy::kFixed) {
      return absl::InternalError(
          absl::StrCat(Label(failed), " fails with NCCL's own choice: ", failure.message()));
    }
    const PairSet pair = PairBit(last_strategy_.choice);
    excluded_[failed.collective] |= pair;
    result_.failures.push_back(absl::StrCat(Describe(last_strategy_.choice), " failed at ",
                                            Label(failed),
                                            " and is left out: ", failure.message()));
    for (Point& point : result_.points) {
      if (point.collective == failed.collective && point.challenger &&
          PairBit(*point.challenger) == pair) {
        point.challenger.reset();
      }
    }
    return absl::OkStatus();
  }

  // Pass 0, the screening, takes about as long as all the others.
  void Report(int pass, size_t point, std::string_view step) const {
    const double within = static_cast<double>(point) / static_cast<double>(result_.points.size());
    progress_(pass == 0 ? within / 2 : (1 + (pass - 1 + within) / runs_) / 2, step);
  }

  int runs_;
  std::span<const Usage> usages_;
  const StartMeasurer& start_;
  const ProgressCallback& progress_;
  SweepResult result_;
  std::unique_ptr<Measurer> process_;
  Strategy last_strategy_;
  std::map<Collective, PairSet> excluded_;
};

}  // namespace

std::vector<Point> MakePoints(const SweepOptions& options) {
  std::vector<Point> points;
  for (const Collective collective : options.collectives) {
    const std::vector<uint64_t> sizes = SizesOf(collective, options);
    for (size_t i = 0; i < sizes.size(); ++i) {
      const uint64_t before = sizes[i == 0 ? i : i - 1];
      const uint64_t after = sizes[std::min(i + 1, sizes.size() - 1)];
      points.push_back({.collective = collective,
                        .bytes = sizes[i],
                        .low_edge = (before + sizes[i] + 1) / 2,
                        .high_edge = (sizes[i] + after + 1) / 2,
                        .usage = options.usages.front()});
    }
  }
  return points;
}

absl::StatusOr<SweepResult> Sweep(const SweepOptions& options, const StartMeasurer& start,
                                  const ProgressCallback& progress) {
  return Sweeper(options, start, progress).Run();
}

}  // namespace nccl_gate::tune
