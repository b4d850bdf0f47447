#include "cli/tune/screening.h"

#include <algorithm>

#include "core/base/status_macros.h"
#include "core/base/text.h"

namespace nccl_gate::tune {
namespace {

// No channel count makes up for a pair that is this much slower than the best.
constexpr double kHopeless = 3;
constexpr double kNearlyEqual = 1.005;
// NCCL gives no channel less.
constexpr uint64_t kLeastBytesPerChannel = 4 * kKiB;
constexpr size_t kFinalists = 4;
constexpr int kFinalRounds = 5;

struct Entrant {
  Strategy strategy;
  std::vector<double> times;

  double time() const { return Median(times); }
};

class Contest {
 public:
  Contest(Measurer& measurer, const Point& point, int calls)
      : measurer_(measurer), batch_{point.collective, point.bytes, {}, calls, false, point.usage} {}

  // After an error, nothing more is measured.
  const absl::Status& status() const { return status_; }

  Entrant Enter(Choice choice, bool check) {
    Entrant entrant = {{Strategy::kFixed, choice}};
    Run(entrant, check);
    return entrant;
  }

  void Run(Entrant& entrant, bool check = false) {
    batch_.strategy = entrant.strategy;
    batch_.check = check;
    const absl::StatusOr<double> time = status_.ok() ? Time(measurer_, batch_) : status_;
    status_ = time.status();
    entrant.times.push_back(time.value_or(0));
  }

 private:
  Measurer& measurer_;
  Batch batch_;
  absl::Status status_;
};

// Every pair once, then the hopeful ones with each channel count.
std::vector<Entrant> RunHeats(Contest& contest, PairSet pairs, const Point& point,
                              int most_channels) {
  std::vector<Entrant> entrants;
  for (const Choice pair : tuner::kAllPairs) {
    if ((pairs & PairBit(pair)) != 0) entrants.push_back(contest.Enter(pair, /*check=*/true));
  }
  std::ranges::sort(entrants, {}, &Entrant::time);
  for (size_t i = 0, count = entrants.size(); i < count; ++i) {
    Choice choice = entrants[i].strategy.choice;
    if (entrants[i].time() > kHopeless * entrants[0].time()) break;
    if (!TakesChannelCount(choice.algorithm)) continue;
    for (int channels = 1; channels <= most_channels; channels *= 2) {
      choice.channels = static_cast<uint8_t>(channels);
      if (point.bytes < std::max<uint64_t>(choice.channels, 2) * kLeastBytesPerChannel) break;
      entrants.push_back(contest.Enter(choice, /*check=*/false));
    }
  }
  return entrants;
}

int MostChannels(const Measurer& measurer, Collective collective) {
  // Newer NCCLs can crash on an all-gather rule with more than a job is sure to have.
  if (collective == Collective::kAllGather)
    return tuner::NumberOf(measurer.setup().settings, tuner::kLeastChannels);
  const int channels = measurer.transport().channels;
  return channels == 0 ? 32 : std::min(channels, 32);
}

std::vector<Entrant> PickFinalists(std::vector<Entrant> entrants, std::optional<Choice> untuned,
                                   std::optional<Choice> favourite) {
  std::ranges::sort(entrants, {}, &Entrant::time);
  std::vector<Entrant> finalists;
  for (const Entrant& entrant : entrants) {
    const Choice choice = entrant.strategy.choice;
    if (choice != untuned && (finalists.size() < kFinalists || choice == favourite)) {
      finalists.push_back({entrant.strategy});
    }
  }
  return finalists;
}

const Entrant& PickWinner(const std::vector<Entrant>& finalists, std::optional<Choice> favourite) {
  const double best = std::ranges::min_element(finalists, {}, &Entrant::time)->time();
  const auto rank = [&](const Entrant& entrant) {
    const Choice choice = entrant.strategy.choice;
    return std::tuple(entrant.time() > best * kNearlyEqual, choice != favourite, choice.channels);
  };
  return *std::ranges::min_element(finalists, {}, rank);
}

}  // namespace

absl::Status Screen(Measurer& measurer, PairSet excluded, std::optional<Choice> favourite,
                    Point& point) {
  ASSIGN_OR_RETURN(
      const Measurement first,
      measurer.Measure(
          {point.collective, point.bytes, {}, /*calls=*/3, /*check=*/true, point.usage}));
  if (!first.correct) return absl::DataLossError("the result was wrong");
  for (const Choice pair : tuner::kAllPairs) {
    if (first.taken == PairBit(pair)) point.untuned_choice = pair;
  }

  Contest contest(measurer, point, CallsPerBatch(first.microseconds));
  std::vector<Entrant> finalists = PickFinalists(
      RunHeats(contest, first.offered & ~excluded, point, MostChannels(measurer, point.collective)),
      // With added channels, NCCL's own pair is a new choice too.
      measurer.setup().usual_channels == 0 ? point.untuned_choice : std::nullopt, favourite);
  Entrant untuned;
  for (int round = 0; round < kFinalRounds; ++round) {
    contest.Run(untuned);
    for (Entrant& finalist : finalists) contest.Run(finalist);
  }
  if (!contest.status().ok()) return contest.status();

  point.screened_microseconds = untuned.time();
  if (finalists.empty()) return absl::OkStatus();
  const Entrant& winner = PickWinner(finalists, favourite);
  if (untuned.time() > winner.time() * kLeastSpeedup) point.challenger = winner.strategy.choice;
  return absl::OkStatus();
}

}  // namespace nccl_gate::tune
