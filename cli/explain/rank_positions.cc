#include "cli/explain/rank_positions.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace nccl_gate {
namespace {

using Groups = std::map<std::string, GroupPositions>;

RankPosition PositionOf(const RankReport& report, const LogDigest& digest, const Job& job) {
  const uint32_t process = report.evidence.process;
  return {report, job.processes[process], digest.processes[process].who.pid};
}

// A job that restarts by itself leaves the lines of several hangs.
std::vector<const RankReport*> OfLastHang(const LogDigest& digest) {
  const RankReport* last = nullptr;
  for (const RankReport& report : digest.reports) {
    if (report.source == RankReport::kTimeout && report.evidence.time &&
        (last == nullptr || SecondsBetween(*last->evidence.time, *report.evidence.time) > 0))
      last = &report;
  }
  std::vector<const RankReport*> reports;
  for (const RankReport& report : digest.reports) {
    const std::optional<LogTime>& time = report.evidence.time;
    if (last == nullptr || !time ||
        SecondsBetween(*time, *last->evidence.time) <= std::max(last->seconds, 300.0))
      reports.push_back(&report);
  }
  return reports;
}

// A timeout's own line does not name its group, but the counts that follow it do.
Groups FromWatchdog(const LogDigest& digest, const Job& job) {
  const std::vector<const RankReport*> reports = OfLastHang(digest);
  std::multimap<std::pair<int, uint64_t>, const RankReport*> named;
  for (const RankReport* report : reports) {
    if (!report->group.empty() && report->is_waiting && report->source != RankReport::kRecorder)
      named.emplace(std::pair(report->rank, report->at.number), report);
  }
  const auto job_rank = [&](const RankReport& report) {
    return job.processes[report.evidence.process].rank;
  };
  const auto own_group = [&](const RankReport& report) -> std::string {
    if (!report.group.empty()) return report.group;
    const int rank = job_rank(report);
    for (auto [other, end] = named.equal_range({report.rank, report.at.number}); other != end;
         ++other) {
      const int theirs = job_rank(*other->second);
      if (theirs == rank || theirs == kUntold || rank == kUntold) return other->second->group;
    }
    return "";
  };
  // A pasted log may lack a rank's counts. Then it is taken to be in the one group of consecutive
  // ranks that has a place for it, and that waits in the same call.
  const auto place_of = [&](const RankReport& report) {
    return std::pair(job_rank(report) - report.rank, report.at.number);
  };
  std::map<std::pair<int, uint64_t>, std::set<std::string>> by_place;
  for (const auto& [key, report] : named) by_place[place_of(*report)].insert(report->group);
  Groups groups;
  for (const RankReport* report : reports) {
    if (report->source == RankReport::kRecorder) continue;
    std::string name = own_group(*report);
    const bool is_guess = name.empty();
    if (is_guess) {
      const std::set<std::string>& fitting = by_place[place_of(*report)];
      name = fitting.size() == 1 ? *fitting.begin() : kUnnamedGroup;
    }
    GroupPositions& group = groups[name];
    group.is_guessed |= is_guess;
    RankPosition position = PositionOf(*report, digest, job);
    const int rank = position.who.rank;
    RankPosition& known = group.ranks.try_emplace(report->rank, position).first->second;
    // Lines that name no group, or name two alike, may be of different ones.
    const bool is_ambiguous =
        name == kUnnamedGroup
            ? rank != kUntold && rank != report->rank
            : rank != kUntold && known.who.rank != kUntold && rank != known.who.rank;
    group.is_comparable &= !is_ambiguous && !report->at.call.is_point_to_point();
    if (known.who.rank != kUntold) position.who = known.who;
    if (std::pair(report->source, report->at.number) <
        std::pair(known.report.source, known.report.at.number))
      known = position;
    known.who = position.who;
  }
  if (const auto world = groups.find("0"); world != groups.end()) world->second.size = job.size;
  return groups;
}

Groups FromRecorder(const LogDigest& digest, const Job& job) {
  Groups groups;
  for (const RankReport& report : digest.reports) {
    if (report.source != RankReport::kRecorder) continue;
    GroupPositions& group = groups[report.group];
    group.source = GroupPositions::kRecorder;
    const RankPosition position = PositionOf(report, digest, job);
    int rank = position.who.rank;
    // Gloo's dumps list no members, and then the job's ranks serve as the group's.
    if (const auto members = digest.groups.find(report.group); members != digest.groups.end()) {
      group.size = static_cast<int>(members->second.size());
      rank = static_cast<int>(std::ranges::find(members->second, rank) - members->second.begin());
      if (rank == group.size) continue;
    }
    group.ranks.insert_or_assign(rank, position);
  }
  return groups;
}

void MarkTruncations(const LogDigest& digest, const Job& job, Groups& groups) {
  std::set<int> ranks;
  for (size_t index = 0; index < digest.processes.size(); ++index) {
    if (digest.processes[index].signs[kSentTooMuch]) ranks.insert(job.processes[index].rank);
  }
  ranks.erase(kUntold);
  for (auto& [name, group] : groups) {
    for (auto& [rank, position] : group.ranks)
      position.was_sent_too_much = ranks.contains(position.who.rank);
  }
}

using Counts = std::vector<uint64_t>;  // By kind.

// Empty if RAS has listed too few ranks to tell which has which.
std::map<int, Counts> CountsByRank(const RasCommunicator& communicator) {
  std::map<int, Counts> by_rank;
  size_t kinds = 0;
  for (const auto& [kind, counts] : communicator.counts) {
    const RasCommunicator::Count* unlisted = nullptr;
    size_t size = 0;
    ++kinds;
    for (const RasCommunicator::Count& count : counts) {
      size += count.holders;
      for (const int rank : count.ranks) by_rank[rank].push_back(count.calls);
      if (std::ssize(count.ranks) < count.holders && std::exchange(unlisted, &count) != nullptr)
        return {};
    }
    if (size > kMostRankReports) return {};
    for (int rank = 0; unlisted != nullptr && static_cast<size_t>(rank) < size; ++rank) {
      if (by_rank[rank].size() < kinds) by_rank[rank].push_back(unlisted->calls);
    }
  }
  const auto is_whole = [&](const auto& entry) { return entry.second.size() == kinds; };
  return std::ranges::all_of(by_rank, is_whole) ? by_rank : std::map<int, Counts>();
}

// RAS counts each kind by itself. A rank that has more of one than most, and fewer of another, has
// made a different call.
GroupPositions FromRas(const RasCommunicator& communicator, const LogDigest& digest,
                       const Job& job) {
  const std::map<int, Counts> by_rank = CountsByRank(communicator);
  GroupPositions group{GroupPositions::kRas, {}, static_cast<int>(by_rank.size())};
  if (by_rank.empty()) return group;
  std::vector<Call> calls;
  for (const auto& [kind, counts] : communicator.counts) {
    const auto* name = std::ranges::find(Call::kNames, kind);
    calls.push_back(
        {static_cast<Call::Kind>(name == Call::kNames.end() ? 0 : name - Call::kNames.begin()),
         Call::kUnknownType, -1, Call::kUnknownCount});
  }
  const auto sum = [](const Counts& counts) { return std::reduce(counts.begin(), counts.end()); };
  const auto first_excess = [&](const Counts& of, const Counts& over) -> const Call* {
    const auto kind = std::ranges::mismatch(of, over, std::less_equal()).in1 - of.begin();
    return kind == std::ssize(of) ? nullptr : &calls[kind];
  };
  std::map<Counts, int> holders;
  Counts fewest = by_rank.begin()->second;
  for (const auto& [rank, counts] : by_rank) {
    ++holders[counts];
    std::ranges::transform(fewest, counts, fewest.begin(), std::ranges::min);
  }
  const Counts& usual =
      std::ranges::max_element(holders, {}, [](auto& of) { return of.second; })->first;
  const auto differs = [&](const Counts& counts) {
    return first_excess(counts, usual) != nullptr && first_excess(usual, counts) != nullptr;
  };
  const auto odd = std::ranges::find_if(holders, [&](auto& of) { return differs(of.first); });
  for (const auto& [rank, counts] : by_rank) {
    RankPosition position;
    RankReport& report = position.report;
    report.evidence = communicator.evidence;
    const Call* next = first_excess(counts, fewest);
    report.is_waiting = next != nullptr;
    report.at = {sum(fewest) + (next != nullptr ? 1 : 0), next != nullptr ? *next : Call()};
    if (odd != holders.end() && (counts == usual || differs(counts)))
      report.comparable = {
          {report.at.number, *first_excess(counts, counts == usual ? odd->first : usual)}};
    if (const auto process = communicator.processes.find(rank);
        process != communicator.processes.end()) {
      position.who = job.processes[process->second];
      position.pid = digest.processes[process->second].who.pid;
    }
    group.ranks.emplace(rank, std::move(position));
  }
  return group;
}

}  // namespace

std::vector<std::pair<std::string, const RasCommunicator*>> StillCommunicators(
    const LogDigest& digest) {
  std::vector<std::pair<std::string, const RasCommunicator*>> still;
  if (digest.ras.empty()) return still;
  const auto fewest = [](const RasCommunicator& communicator) {
    std::map<std::string, uint64_t> by_kind;
    for (const auto& [kind, counts] : communicator.counts) {
      if (!counts.empty())
        by_kind[kind] = std::ranges::min(counts, {}, &RasCommunicator::Count::calls).calls;
    }
    return by_kind;
  };
  const RasSnapshot& before = digest.ras.front();
  for (const auto& [name, communicator] : digest.ras.back()) {
    if (!before.contains(name) || fewest(before.at(name)) == fewest(communicator))
      still.emplace_back(name, &communicator);
  }
  return still;
}

std::map<std::string, GroupPositions> PositionsOfRanks(const LogDigest& digest, const Job& job) {
  if (digest.too_many_reports) return {};
  // A dump tells more than a rank's lines, but only those tell how long it has waited.
  Groups groups = FromRecorder(digest, job);
  for (auto& [name, logged] : FromWatchdog(digest, job)) {
    const auto [group, is_new] = groups.try_emplace(name, logged);
    if (is_new || !logged.is_comparable || !digest.groups.contains(name)) continue;
    for (const auto& [rank, position] : logged.ranks)
      group->second.ranks.try_emplace(rank, position).first->second.report.seconds =
          position.report.seconds;
  }
  MarkTruncations(digest, job, groups);
  for (const auto& [name, communicator] : StillCommunicators(digest))
    groups.emplace(name, FromRas(*communicator, digest, job));
  return groups;
}

}  // namespace nccl_gate
