#include "cli/explain/out_of_step.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "core/policy/agreement.h"

namespace nccl_gate {
namespace {

// No rank gets further ahead without the others, so such numbers are those of different groups.
constexpr uint64_t kLongestLead = 32;

// Otherwise some ranks can finish it before all have made it.
bool NeedsEveryRank(const Call& call) {
  return call.kind == Call::kAllReduce || call.kind == Call::kAllGather ||
         call.kind == Call::kReduceScatter || call.kind == Call::kAllToAll;
}

std::optional<LogFinding> OutOfStepIn(const GroupPositions& group) {
  std::map<uint64_t, std::vector<const RankPosition*>> by_call;
  for (const auto& [rank, position] : group.ranks) {
    if (position.report.is_waiting) by_call[position.report.at.number].push_back(&position);
  }
  if (!group.is_comparable || group.source == GroupPositions::kRas || by_call.size() < 2)
    return std::nullopt;
  const std::vector<const RankPosition*>& behind = by_call.begin()->second;
  const RankReport& first = behind[0]->report;
  const NumberedCall& last = by_call.rbegin()->second[0]->report.at;
  const bool is_whole = std::ssize(group.ranks) == group.size;
  // A rank that has only counts may have failed in its call, and then its error tells more.
  if (first.source == RankReport::kCounts || last.number - first.at.number > kLongestLead ||
      (!is_whole && !NeedsEveryRank(first.at.call)))
    return std::nullopt;
  // Dumps have the finished calls too, and would have shown a difference.
  const bool seem_alike = group.source == GroupPositions::kRecorder ||
                          (first.at.call.count != Call::kUnknownCount &&
                           first.at.call.Signature() == last.call.Signature());
  if (seem_alike && !is_whole) return std::nullopt;

  const Cause cause = seem_alike ? Cause("collective-stuck") : Cause("collective-mismatch");
  LogFinding finding{cause, Certainty::kLikelyEffect, first.evidence, cause->remedy};
  finding.origin = LogFinding::kComparison;
  std::vector<int> ranks;
  for (const auto& [rank, position] : group.ranks) {
    if (!position.report.is_waiting) continue;
    finding.reporters.insert(position.who);
    if (position.report.at.number == first.at.number)
      ranks.push_back(position.who.rank != kUntold ? position.who.rank : rank);
  }
  std::ranges::sort(ranks);
  finding.count = finding.reporters.size();
  if (seem_alike && behind.size() == 1) finding.culprit = behind[0]->who;
  finding.detail =
      absl::StrCat(DescribeRanks(ranks), " never finished ", first.at.call.Text(), ", call ",
                   first.at.number, ", though others did and went on to call ", last.number);
  return finding;
}

}  // namespace

std::optional<LogFinding> FindRanksOutOfStep(const std::map<std::string, GroupPositions>& groups) {
  for (const auto& [name, group] : groups) {
    if (std::optional<LogFinding> finding = OutOfStepIn(group)) return finding;
  }
  return std::nullopt;
}

}  // namespace nccl_gate
