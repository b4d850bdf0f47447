#include "cli/explain/silent_ranks.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "cli/explain/read/line_prefix.h"
#include "core/policy/agreement.h"

namespace nccl_gate {
namespace {

struct WhoSpoke {
  std::set<int> waiting;
  std::set<int> alive;  // They have told where they stand, by their lines or by a dump.
  const RankReport* first_wait = nullptr;
  bool has_dumps = false;
  bool has_signals = false;  // This PyTorch tells the other ranks of a timeout.
};

WhoSpoke FindWhoSpoke(const LogDigest& digest, const Job& job) {
  WhoSpoke all;
  for (size_t index = 0; index < digest.processes.size(); ++index) {
    const ProcessRecord& process = digest.processes[index];
    if (process.signs[kCollectiveTimeout]) all.waiting.insert(job.processes[index].rank);
    if (process.has_dump) all.alive.insert(job.processes[index].rank);
    all.has_dumps |= process.has_dump;
  }
  for (const RankReport& report : digest.reports) {
    const int rank = job.processes[report.evidence.process].rank;
    (report.is_waiting ? all.waiting : all.alive).insert(rank);
    if (report.is_waiting && all.first_wait == nullptr) all.first_wait = &report;
  }
  all.has_signals = digest.signs[kDumpSignal].has_value();
  all.waiting.erase(kUntold);
  all.alive.erase(kUntold);
  return all;
}

// A rank that is killed may leave nothing in its log by which to know it.
std::set<int> RanksWithFiles(const LogDigest& digest) {
  std::set<int> ranks;
  for (const std::string& file : digest.files) {
    if (const int rank = RankInFileName(file); rank != kUntold && rank < kLargestJob)
      ranks.insert(rank);
  }
  return ranks;
}

}  // namespace

std::optional<LogFinding> FindSilentRanks(const LogDigest& digest, const Job& job) {
  const WhoSpoke all = FindWhoSpoke(digest, job);
  if (all.waiting.empty() || digest.too_many_processes || digest.too_many_reports)
    return std::nullopt;
  int size = std::max(job.size, job.hosts.rbegin()->first + 1);
  const std::set<int> with_files = RanksWithFiles(digest);
  if (job.size == 0 && !with_files.empty()) size = std::max(size, *with_files.rbegin() + 1);
  for (const auto& [name, members] : digest.groups)
    size = std::max(size, std::ranges::max(members) + 1);
  std::vector<int> silent;
  for (int rank = 0; rank < std::min(size, kLargestJob); ++rank) {
    // A rank with a dump may just be idle, where others have a group to themselves.
    if (!all.waiting.contains(rank) && !(all.has_dumps && all.alive.contains(rank)))
      silent.push_back(rank);
  }
  if (silent.empty()) return std::nullopt;
  const auto host_of = [&](int rank) { return job.hosts.contains(rank) ? job.hosts.at(rank) : ""; };
  const std::string host = host_of(silent[0]);
  const auto is_there = [&](int rank) { return host_of(rank) == host; };
  const bool is_whole_host = !host.empty() && std::ranges::all_of(silent, is_there) &&
                             std::ranges::none_of(all.waiting, is_there);
  // People paste the lines of a few ranks, so a gap among those tells nothing.
  const bool is_excerpt = !job.hosts.contains(silent[0]) && !with_files.contains(silent[0]) &&
                          !all.has_dumps && all.waiting.size() < 3;
  if ((silent.size() > 1 && !is_whole_host) || is_excerpt) return std::nullopt;

  const bool is_alive = all.alive.contains(silent[0]);
  const bool is_lost = !is_alive && (all.has_dumps || all.has_signals || silent.size() > 1);
  const Cause cause = is_lost ? Cause("rank-lost") : Cause("rank-stalled");
  LogFinding finding{
      cause, Certainty::kLikelyEffect,
      all.first_wait != nullptr ? all.first_wait->evidence : *digest.signs[kCollectiveTimeout],
      is_lost ? cause->remedy
              : "read that rank's last lines for what it was doing, or whether it ended"};
  finding.origin = LogFinding::kSilence;
  finding.culprit = {host.empty() ? job.ExpectedHost(silent[0]) : host,
                     silent.size() == 1 ? silent[0] : kUntold};
  finding.count = all.waiting.size();
  for (const int rank : all.waiting) finding.reporters.insert({host_of(rank), rank});
  finding.detail = absl::StrCat(DescribeRanks({all.waiting.begin(), all.waiting.end()}),
                                " waited, and ", DescribeRanks(silent),
                                !is_lost        ? " did not"
                                : all.has_dumps ? " left no dump"
                                                : " said nothing");
  return finding;
}

}  // namespace nccl_gate
