#include "cli/explain/rank_comparison.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "cli/explain/out_of_step.h"
#include "cli/explain/rank_positions.h"
#include "cli/explain/silent_ranks.h"
#include "core/policy/agreement.h"
#include "core/policy/hang_rules.h"
#include "core/policy/hang_text.h"

namespace nccl_gate {
namespace {

using GroupsByName = std::map<std::string, GroupPositions>;

bool HasWaiter(const GroupPositions& group) {
  return std::ranges::any_of(group.ranks,
                             [](auto& entry) { return entry.second.report.is_waiting; });
}

// The first call in which two ranks differ, or zero. Types count only where both are known.
uint64_t FirstDisputedCall(const GroupPositions& group) {
  std::map<uint64_t, Call> seen;
  uint64_t first = UINT64_MAX;
  for (const auto& [rank, position] : group.ranks) {
    for (auto [number, call] : position.report.comparable) {
      const Call& other = seen.try_emplace(number, call).first->second;
      if (call.type == Call::kUnknownType || other.type == Call::kUnknownType)
        call.type = other.type;
      if (call.Signature() != other.Signature()) first = std::min(first, number);
    }
  }
  return first == UINT64_MAX ? 0 : first;
}

// Of the two sizes that the ranks give one call. Nothing if they differ in any other way.
std::optional<NumberedCall> SmallerOfTwo(const GroupPositions& group, uint64_t number) {
  std::map<std::pair<Call::Kind, uint64_t>, NumberedCall> calls;
  for (const auto& [rank, position] : group.ranks) {
    for (const NumberedCall& one : position.report.comparable) {
      if (one.number == number) calls.try_emplace({one.call.kind, one.call.count}, one);
    }
  }
  if (calls.size() != 2 || calls.begin()->first.first != calls.rbegin()->first.first)
    return std::nullopt;
  return calls.begin()->second;
}

// The logs' ranks as the watch would have seen them.
class LoggedJob {
 public:
  explicit LoggedJob(const GroupsByName& groups) : groups_(groups) {
    for (const auto& [name, group] : groups) {
      for (const auto& [rank, position] : group.ranks)
        waited_ = std::max(waited_, position.report.seconds);
    }
    for (const auto& [name, group] : groups) {
      if (HasWaiter(group)) Add(name, group);
    }
  }

  const GroupPositions& GroupOf(Member member) const {
    return groups_.at(member.state->communicator);
  }
  const RankPosition& PositionOf(Member member) const {
    return GroupOf(member).ranks.at(member.state->rank);
  }

  JobState state;

 private:
  void Add(const std::string& name, const GroupPositions& group) {
    const uint64_t disputed = FirstDisputedCall(group);
    const std::optional<NumberedCall> smaller = SmallerOfTwo(group, disputed);
    const bool has_all_types = std::ranges::all_of(group.ranks, [](auto& entry) {
      return entry.second.report.source == RankReport::kRecorder;
    });
    for (const auto& [rank, position] : group.ranks) {
      const RankReport& report = position.report;
      ProcessState& process = ProcessOf(position, absl::StrCat(name, " ", rank));
      if (!group.is_comparable) {
        if (report.is_waiting)
          process.doing = "is itself waiting, in a call that cannot be followed";
        continue;
      }
      RankState& own = process.ranks.emplace_back();
      own.communicator = name;
      own.size = std::max(group.size, group.ranks.rbegin()->first + 1);
      own.rank = rank;
      // PyTorch enqueues far ahead of the GPU, so a rank counts as being at the call that it waits
      // in.
      own.calls = report.at.number;
      own.last = report.at.call;
      own.awaited = report.at;
      own.wait = report.is_waiting ? Wait::kEager : Wait::kNone;
      own.has_timed_out = report.is_waiting;
      own.still = report.seconds != 0 ? report.seconds : waited_;
      own.traffic = report.traffic;
      own.has_all_traffic = report.source == RankReport::kRecorder;
      const auto call = std::ranges::find(report.comparable, disputed, &NumberedCall::number);
      if (call != report.comparable.end()) {
        own.disputed = *call;
      } else if (smaller && position.was_sent_too_much) {
        // Its error came before it could name the call, but it did not pass the larger size.
        own.disputed = *smaller;
      }
      if (!has_all_types) own.disputed.call.type = Call::kUnknownType;
    }
  }

  ProcessState& ProcessOf(const RankPosition& position, std::string id) {
    const auto& [host, rank] = position.who;
    if (position.pid != kUntold && !host.empty()) id = absl::StrCat(host, ":", position.pid);
    if (rank != kUntold) id = absl::StrCat(rank);
    const auto [known, is_new] = index_.try_emplace(id, state.size());
    if (!is_new) return state[known->second];
    ProcessState& process = state.emplace_back(ProcessState{id, host, std::max(position.pid, 0)});
    // The rule calls a process by its rank in its largest communicator.
    if (rank != kUntold)
      process.ranks.push_back(
          {.communicator = " " + id, .size = INT32_MAX, .rank = rank, .wait = Wait::kNone});
    return process;
  }

  const GroupsByName& groups_;
  std::map<std::string, size_t> index_;
  double waited_ = 0;
};

LogFinding FindingOf(const JobFinding& found, const LoggedJob& logged) {
  const Member first = found.culprit.value_or(found.witnesses[0]);
  const GroupPositions& group = logged.GroupOf(first);
  const bool is_mismatch = found.finding.cause == Cause("collective-mismatch");
  LogFinding finding{found.finding.cause,
                     is_mismatch ? Certainty::kLikely : Certainty::kLikelyEffect,
                     logged.PositionOf(first).report.evidence, found.finding.cause->remedy};
  finding.origin = LogFinding::kComparison;
  finding.detail = found.finding.evidence;
  finding.count = found.witnesses.size();
  for (const Member witness : found.witnesses)
    finding.reporters.insert(logged.PositionOf(witness).who);
  if (is_mismatch && group.source != GroupPositions::kRas && !group.is_guessed)
    finding.certainty = Certainty::kCertain;
  // Where most are behind, or as many differ as agree, no single rank is to blame.
  const auto alike = std::ranges::count_if(group.ranks, [&](auto& entry) {
    const RankReport& report = entry.second.report;
    const RankReport& own = logged.PositionOf(first).report;
    return is_mismatch ? std::ranges::count(report.comparable, first.state->disputed) != 0
                       : report.at.number == own.at.number && report.is_waiting == own.is_waiting;
  });
  const bool is_tie = is_mismatch && alike >= std::ssize(found.witnesses) - 1;
  const bool is_majority = !is_mismatch && alike > 2 && 4 * alike >= 3 * std::ssize(group.ranks);
  if (found.culprit && !is_tie && !is_majority) finding.culprit = {first.process->host, found.rank};
  if (found.culprit && is_majority) {
    std::set<int> ahead;
    for (const Member witness : found.witnesses) ahead.insert(witness.state->rank);
    finding.detail = absl::StrCat(
        DescribeRanks({ahead.begin(), ahead.end()}), " made ",
        found.witnesses[0].state->awaited.call.Text(), " in ", DescribePlace(first), ", and ",
        alike, " ranks did not; so few are ahead that theirs may be the call that is out of place");
    finding.action = "look in the program for a call that only those ranks make";
  } else if (found.finding.cause == Cause("rank-stalled")) {
    finding.action =
        "read that rank's last lines for what it was doing, such as a checkpoint, its input or a "
        "branch that skips the call; under `nccl-gate run` the watch tells that as it happens";
  }
  return finding;
}

// A rank that waits or has failed in an earlier collective is held up, as the others are.
bool BlamesHeldUpRank(const JobFinding& found) {
  if (found.finding.cause != Cause("rank-stalled") || !found.culprit) return false;
  const RankState& state = *found.culprit->state;
  return state.is_waiting() && !state.last.is_point_to_point();
}

std::optional<LogFinding> ByTheRule(const GroupsByName& groups, bool wants_stuck) {
  const LoggedJob logged(groups);
  // Every wait in a log has lasted too long.
  std::vector<JobFinding> found = FindHangs(logged.state, 0);
  std::erase_if(found, [&](const JobFinding& one) {
    if (one.finding.cause != Cause("collective-stuck")) return wants_stuck || BlamesHeldUpRank(one);
    const GroupPositions& group = logged.GroupOf(one.witnesses[0]);
    return !wants_stuck || group.size < 2 || std::ssize(group.ranks) != group.size;
  });
  if (found.empty()) return std::nullopt;
  const auto mismatch = std::ranges::find(found, Cause("collective-mismatch"),
                                          [](const JobFinding& one) { return one.finding.cause; });
  return FindingOf(mismatch != found.end() ? *mismatch : found[0], logged);
}

// RAS lists the ranks of a count only if they are few.
std::optional<LogFinding> ByUnplacedCounts(const LogDigest& digest, const GroupsByName& groups) {
  for (const auto& [name, communicator] : StillCommunicators(digest)) {
    if (!groups.contains(name) || !groups.at(name).ranks.empty()) continue;
    LogFinding finding{Cause("rank-stalled"), Certainty::kLikelyEffect, communicator->evidence,
                       "list the ranks that are behind with `ncclras -v`, and explain that"};
    finding.origin = LogFinding::kComparison;
    return finding;
  }
  return std::nullopt;
}

}  // namespace

std::optional<LogFinding> CompareRanks(const LogDigest& digest, const Job& job) {
  if (digest.too_many_reports) return std::nullopt;
  const GroupsByName groups = PositionsOfRanks(digest, job);
  std::optional<LogFinding> finding = ByTheRule(groups, false);
  if (!finding) finding = ByUnplacedCounts(digest, groups);
  if (finding && digest.reports.empty() && digest.ras.size() == 1) {
    absl::StrAppend(&finding->detail, finding->detail.empty() ? "" : "; ",
                    "a healthy job can show this for a moment, so explain two of RAS's answers "
                    "that are a minute apart");
  }
  if (!finding) finding = FindSilentRanks(digest, job);
  if (!finding) finding = FindRanksOutOfStep(groups);
  return finding ? finding : ByTheRule(groups, true);
}

}  // namespace nccl_gate
