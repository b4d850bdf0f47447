#include "cli/tune/settings_search.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "cli/tune/screening.h"
#include "core/base/status_macros.h"
#include "core/base/text.h"

namespace nccl_gate::tune {
namespace {

// Two processes differ by more than two choices within one do.
constexpr double kLeastMeanGain = 1.015;
constexpr double kLeastGainAtOneSize = 1.04;
constexpr int kSearchRounds = 5;
constexpr size_t kMostSampledSizes = 12;

// Those of the first collective. Below 16 KiB a call takes one channel and one step of its buffer.
std::vector<Point> SamplePoints(const SweepOptions& options) {
  std::vector<Point> all = MakePoints(options);
  std::erase_if(all, [&](const Point& point) {
    return point.collective != options.collectives.front() ||
           point.bytes < std::min(16 * kKiB, options.max_bytes / 4);
  });
  const size_t stride = (all.size() + kMostSampledSizes) / (kMostSampledSizes + 1);
  std::vector<Point> sample;
  for (size_t i = 0; i < all.size(); i += stride) sample.push_back(all[i]);
  return sample;
}

// A process, and its fastest batch at each sampled size.
struct Contestant {
  Setup setup;
  std::shared_ptr<Measurer> process;
  std::vector<Batch> best;
};

struct Score {
  double mean = 1;
  double least = 1;
  double most = 1;

  bool Wins() const {
    return least >= kLeastTolerated &&
           (mean >= kLeastMeanGain || (mean > 1 && most >= kLeastGainAtOneSize));
  }
  std::string Describe() const { return absl::StrFormat("%.2f (%.2f to %.2f)", mean, least, most); }
};

class SettingsSearch {
 public:
  SettingsSearch(const SweepOptions& options, const StartWithSetup& start)
      : options_(options), start_(start), points_(SamplePoints(options)) {}

  absl::StatusOr<SearchResult> Run(const std::vector<Knob>& knobs,
                                   const ProgressCallback& progress) {
    progress(0, "trying NCCL's own settings");
    RETURN_IF_ERROR(Start(leader_));
    stock_ = leader_.process;
    result_.fingerprint = stock_->fingerprint();
    // The sweep finds out which choice is to blame.
    if (const absl::Status status = FindBest(leader_); !status.ok()) {
      result_.attempts.push_back({"NCCL's own", absl::StrCat("failed: ", status.message())});
      return std::move(result_);
    }
    for (size_t i = 0; i < knobs.size(); ++i) {
      const auto report = [&](double within, std::string_view setting) {
        progress((static_cast<double>(i) + within) / static_cast<double>(knobs.size()),
                 absl::StrCat("trying ", setting));
      };
      RETURN_IF_ERROR(Turn(knobs[i], report));
    }
    result_.setup = leader_.setup;
    result_.own_channels = leader_.setup.usual_channels != 0
                               ? leader_.setup.usual_channels
                               : leader_.process->transport().channels;
    return std::move(result_);
  }

 private:
  absl::Status Turn(const Knob& knob, const ProgressCallback& progress) {
    const Transport transport = leader_.process->transport();
    if (knob.name == tuner::kShmSide && !transport.uses_shm) return absl::OkStatus();
    const bool is_channels = knob.name == tuner::kLeastChannels;
    for (size_t i = 0; i < knob.values.size(); ++i) {
      Contestant candidate = {leader_.setup};
      candidate.setup.settings[knob.name] = knob.values[i];
      if (is_channels) {
        candidate.setup.usual_channels = transport.channels;
        if (transport.channels == 0 ||
            tuner::NumberOf(candidate.setup.settings, knob.name) <= transport.channels)
          continue;
      }
      Attempt attempt = {absl::StrCat(knob.name, "=", knob.values[i])};
      progress(static_cast<double>(i) / static_cast<double>(knob.values.size()), attempt.setting);
      const absl::Status status = Try(candidate, is_channels, attempt);
      if (!status.ok()) attempt.outcome = absl::StrCat("failed: ", status.message());
      result_.attempts.push_back(attempt);
      if (attempt.is_kept) leader_ = std::move(candidate);
      if (!status.ok()) RETURN_IF_ERROR(CheckAlive());
      // Each step doubles the memory, for less than the last one gave.
      if (is_channels && !attempt.is_kept && leader_.setup.settings.contains(knob.name)) break;
    }
    return absl::OkStatus();
  }

  absl::Status Try(Contestant& candidate, bool adds_channels, Attempt& attempt) {
    for (const bool is_repeat : {false, true}) {
      RETURN_IF_ERROR(Start(candidate));
      if (candidate.process->fingerprint().plan != result_.fingerprint.plan)
        return absl::FailedPreconditionError("the gate had to repair it");
      if (!is_repeat) RETURN_IF_ERROR(FindBest(candidate));
      // A leader in a slow process would otherwise lose both times.
      Contestant rival = leader_;
      if (is_repeat && !adds_channels) RETURN_IF_ERROR(Start(rival));
      ASSIGN_OR_RETURN(const Score score, ScoreAgainst(rival, candidate, adds_channels));
      attempt.outcome = score.Describe();
      if (score.Wins()) continue;
      if (is_repeat) attempt.outcome += "; a gain did not repeat";
      return absl::OkStatus();
    }
    ASSIGN_OR_RETURN(const std::string harm, FindHarm(candidate));
    attempt.outcome += harm;
    attempt.is_kept = harm.empty();
    return absl::OkStatus();
  }

  absl::Status Start(Contestant& contestant) const {
    contestant.process.reset();
    ASSIGN_OR_RETURN(contestant.process, start_(contestant.setup));
    return absl::OkStatus();
  }

  absl::Status FindBest(Contestant& contestant) const {
    for (Point point : points_) {
      RETURN_IF_ERROR(Screen(*contestant.process, 0, std::nullopt, point));
      contestant.best.push_back(BatchFor(point, point.bytes));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Score> ScoreAgainst(const Contestant& leader, const Contestant& candidate,
                                     bool adds_channels) const {
    std::vector<double> speedups;
    double log_sum = 0;
    for (size_t i = 0; i < points_.size(); ++i) {
      // A process with more channels can make the leader's choice too, which takes the noise
      // between processes out of the comparison.
      Strategy leaders = leader.best[i].strategy;
      if (adds_channels && leaders.kind == Strategy::kFixed && leaders.choice.channels == 0 &&
          TakesChannelCount(leaders.choice.algorithm))
        leaders.choice.channels = static_cast<uint8_t>(leader.process->transport().channels);
      ASSIGN_OR_RETURN(
          const Comparison comparison,
          CompareCarefully(*candidate.process, candidate.best[i],
                           *(adds_channels ? candidate : leader).process, leaders, kSearchRounds));
      speedups.push_back(comparison.speedup);
      log_sum += std::log(comparison.speedup);
    }
    const auto [least, most] = std::ranges::minmax(speedups);
    return Score{std::exp(log_sum / static_cast<double>(speedups.size())), least, most};
  }

  // Settings bear on every call of a communicator, also on those that the sweep leaves out.
  absl::StatusOr<std::string> FindHarm(const Contestant& candidate) const {
    std::vector<Batch> batches;
    for (const Collective collective : {Collective::kAllReduce, Collective::kAllGather,
                                        Collective::kReduceScatter, Collective::kBroadcast}) {
      for (uint64_t bytes = kKiB; bytes <= kLargestGuardedSize; bytes *= 16) {
        Batch batch = {collective, bytes, {}, 1, false, options_.usages.front()};
        ASSIGN_OR_RETURN(const double once, Time(*stock_, batch));
        batch.calls = CallsPerBatch(once);
        batches.push_back(batch);
      }
    }
    ASSIGN_OR_RETURN(const std::vector<Comparison> comparisons,
                     CompareWithStock(*candidate.process, *stock_, batches, /*rounds=*/3,
                                      candidate.setup, start_));
    for (size_t i = 0; i < batches.size(); ++i) {
      if (!comparisons[i].IsALoss()) continue;
      return absl::StrFormat("; but %.2f for %s %s without a rule", comparisons[i].speedup,
                             Name(batches[i].collective), FormatBytes(batches[i].bytes));
    }
    return "";
  }

  // After a failure, which may not have been the candidate's.
  absl::Status CheckAlive() const {
    for (Measurer* process : {stock_.get(), leader_.process.get()}) {
      if (Time(*process, {Collective::kAllReduce, kKiB, {}, 1, true, options_.usages.front()}).ok())
        continue;
      return absl::InternalError(
          absl::StrCat("settings that had worked before ", result_.attempts.back().outcome));
    }
    return absl::OkStatus();
  }

  const SweepOptions& options_;
  const StartWithSetup& start_;
  std::vector<Point> points_;
  std::shared_ptr<Measurer> stock_;
  Contestant leader_;
  SearchResult result_;
};

}  // namespace

absl::StatusOr<SearchResult> SearchSettings(const std::vector<Knob>& knobs,
                                            const SweepOptions& options,
                                            const StartWithSetup& start,
                                            const ProgressCallback& progress) {
  return SettingsSearch(options, start).Run(knobs, progress);
}

}  // namespace nccl_gate::tune
