#include "cli/job/fault_search.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <set>

namespace nccl_gate::cli {
namespace {

constexpr int kMostRounds = 32;
// A pair is slow under this share of the usual speed.
constexpr double kSlowPair = 0.5;
// A ring moves up to twice the bytes of a pair over each link, and has more hops.
constexpr double kSlowJob = 0.25;

// Neighbours first, as in NCCL's rings; then the distances that its trees span.
std::vector<HostGroup> PairsToTry(int hosts) {
  std::vector<HostGroup> pairs;
  for (int distance = 1; distance <= hosts / 2; ++distance) {
    if (distance > 8 && !std::has_single_bit(static_cast<unsigned>(distance))) continue;
    for (int first = 0; first < (2 * distance == hosts ? distance : hosts); ++first) {
      const int second = (first + distance) % hosts;
      pairs.push_back({std::min(first, second), std::max(first, second)});
    }
  }
  return pairs;
}

std::vector<HostGroup> TakeRound(std::vector<HostGroup>& untried) {
  std::vector<HostGroup> round;
  std::vector<HostGroup> later;
  std::set<int> taken;
  for (const HostGroup& pair : untried) {
    const bool is_free = !taken.contains(pair[0]) && !taken.contains(pair[1]);
    if (is_free) taken.insert(pair.begin(), pair.end());
    (is_free ? round : later).push_back(pair);
  }
  untried = std::move(later);
  return round;
}

class Searcher {
 public:
  Searcher(int hosts, const RunGroups& run) : hosts_(hosts), run_(run) {}

  FaultSearch Search() {
    HostGroup all(hosts_);
    std::iota(all.begin(), all.end(), 0);
    found_.whole = run_({all})[0];
    if (!found_.whole.passed && hosts_ > 1) TryEachAlone();
    // Two hosts have no third to be compared with.
    if (hosts_ > 2 && found_.faults.empty()) TryPairs();
    return std::move(found_);
  }

 private:
  void TryEachAlone() {
    std::vector<HostGroup> groups(hosts_);
    for (int host = 0; host < hosts_; ++host) groups[host] = {host};
    const std::vector<SelfTestRun> runs = run_(groups);
    for (int host = 0; host < hosts_; ++host) {
      if (!runs[host].passed) found_.faults.push_back({{host}, runs[host]});
    }
  }

  void TryPairs() {
    std::vector<HostGroup> untried = PairsToTry(hosts_);
    for (int round = 0; round < kMostRounds && !untried.empty(); ++round) {
      TryRound(TakeRound(untried));
      RepeatSlowPairs();
      const bool is_all_explained = Judge();
      const bool each_has_had_a_turn = round >= (hosts_ == 3 ? 2 : hosts_ % 2);
      const bool job_is_sound =
          found_.whole.passed && SpeedOf(found_.whole) >= kSlowJob * found_.usual_speed;
      if (is_all_explained && each_has_had_a_turn && (job_is_sound || !found_.faults.empty()))
        return;
      // If no two hosts can work together, more pairs tell nothing.
      if (round == 2 && found_.usual_speed == 0) return;
    }
  }

  void TryRound(const std::vector<HostGroup>& pairs) {
    const std::vector<SelfTestRun> runs = run_(pairs);
    for (size_t i = 0; i < pairs.size(); ++i) found_.pairs.push_back({pairs[i], runs[i]});
    std::vector<double> speeds;
    for (const GroupResult& pair : found_.pairs) {
      if (pair.run.passed) speeds.push_back(SpeedOf(pair.run));
    }
    std::ranges::sort(speeds);
    // Among a few hosts, one that is slow is in most of the pairs.
    if (!speeds.empty()) found_.usual_speed = speeds[speeds.size() * 3 / 4];
  }

  // One slow run may be chance, or the fault of the pairs beside it.
  void RepeatSlowPairs() {
    std::vector<HostGroup> doubtful;
    for (const GroupResult& pair : found_.pairs) {
      if (pair.run.passed && !IsGood(pair) && repeated_.insert(pair.hosts).second)
        doubtful.push_back(pair.hosts);
    }
    while (!doubtful.empty()) {
      const std::vector<HostGroup> round = TakeRound(doubtful);
      const std::vector<SelfTestRun> runs = run_(round);
      for (GroupResult& pair : found_.pairs) {
        const auto at = std::ranges::find(round, pair.hosts);
        if (at != round.end()) pair.run = runs[at - round.begin()];
      }
    }
  }

  // In a job that fails, a pair that is merely slow must not take the blame.
  bool IsGood(const GroupResult& pair) const {
    return pair.run.passed &&
           (!found_.whole.passed || SpeedOf(pair.run) >= kSlowPair * found_.usual_speed);
  }

  // Names what the pairs so far prove. True if that accounts for every bad one.
  bool Judge() {
    std::set<int> sound;
    for (const GroupResult& pair : found_.pairs) {
      if (IsGood(pair)) sound.insert(pair.hosts.begin(), pair.hosts.end());
    }
    found_.faults.clear();
    // A host is at fault when it is bad with two that are sound.
    std::vector<int> strikes(hosts_);
    for (const GroupResult& pair : found_.pairs) {
      const int first = pair.hosts[0];
      const int second = pair.hosts[1];
      if (IsGood(pair) || (!sound.contains(first) && !sound.contains(second))) continue;
      const int suspect = sound.contains(first) ? second : first;
      if (sound.contains(suspect)) {
        found_.faults.push_back({pair.hosts, pair.run});
      } else if (++strikes[suspect] == 2) {
        found_.faults.push_back({{suspect}, pair.run});
      }
    }
    return std::ranges::all_of(found_.pairs, [&](const GroupResult& pair) {
      return std::ranges::all_of(
          pair.hosts, [&](int host) { return sound.contains(host) || strikes[host] >= 2; });
    });
  }

  int hosts_;
  const RunGroups& run_;
  FaultSearch found_;
  std::set<HostGroup> repeated_;
};

}  // namespace

FaultSearch SearchForFaults(int hosts, const RunGroups& run) {
  return Searcher(hosts, run).Search();
}

}  // namespace nccl_gate::cli
