#include "cli/explain/culprits.h"

#include <algorithm>

#include "cli/explain/rank_comparison.h"
#include "cli/explain/silent_ranks.h"

namespace nccl_gate {
namespace {

Identity Common(const std::set<Identity>& identities) {
  if (identities.size() == 1) return *identities.begin();
  const bool share_a_host =
      !identities.empty() && identities.begin()->host == identities.rbegin()->host;
  return {share_a_host ? identities.begin()->host : std::string()};
}

// The rank that the others waited for: it failed in a way of its own, or it said nothing.
Identity FindLostRank(const LogDigest& digest, const Job& job, const std::string& peer) {
  const std::set<int> waited = RanksThatWaited(digest, job);
  std::set<Identity> failed;
  for (size_t index = 0; index < digest.processes.size(); ++index) {
    const Identity& who = job.processes[index];
    const Signs& signs = digest.processes[index].signs;
    if ((signs[kTraceback] || signs[kCrash]) && who.rank != kUntold && !waited.contains(who.rank)) {
      failed.insert(who);
    }
  }
  if (failed.size() == 1 && !waited.empty()) return *failed.begin();
  std::set<Identity> silent;
  std::set<Identity> silent_on_peer;
  for (const auto& [rank, host] : job.hosts) {
    if (waited.contains(rank)) continue;
    silent.insert({host, rank});
    if (host == peer) silent_on_peer.insert({host, rank});
  }
  if (waited.empty()) return {peer};
  if (!peer.empty() && !silent_on_peer.empty()) return Common(silent_on_peer);
  const Identity common = job.absent.empty() ? Common(silent) : Identity();
  if (common.rank == kUntold) {
    const std::optional<LogFinding> unheard = FindSilentRanks(digest, job);
    if (unheard && unheard->culprit.rank != kUntold) return unheard->culprit;
  }
  return common.is_known() ? common : Identity{peer};
}

// A launcher also kills the ranks that outlive a failure. Such ranks have reported that failure
// first, or are spread over several hosts.
bool WasKilledFirst(const LogFinding& killed, const LogDigest& digest, const Job& job) {
  const auto [ranks, hosts] = RanksAndHosts(killed.reporters);
  return hosts.size() <= 1 && !RanksThatWaited(digest, job).contains(killed.culprit.rank);
}

void BlameLostRank(const LogDigest& digest, const Job& job, Findings& findings) {
  LogFinding* lost = Find(findings, Cause("rank-lost"));
  if (lost == nullptr || lost->origin == LogFinding::kComparison ||
      lost->origin == LogFinding::kSilence)
    return;
  if (lost->certainty == Certainty::kLikely) {
    if (WasKilledFirst(*lost, digest, job)) {
      // Its launcher may say so several times, and name the rank only once.
      for (const Identity& victim : lost->reporters) {
        if (lost->culprit.rank == kUntold && victim.rank != kUntold) lost->culprit = victim;
      }
      if (lost->culprit.rank == kUntold) {
        const std::string& host = lost->culprit.host;
        lost->culprit = FindLostRank(digest, job, host.empty() ? lost->peer : host);
      }
      if (LogFinding* rdma = Find(findings, Cause("rdma-unreachable"))) {
        rdma->certainty = Certainty::kLikelyEffect;
      }
      return;
    }
    lost->certainty = Certainty::kLikelyEffect;
  }
  lost->culprit = FindLostRank(digest, job, lost->peer);
}

// The end of a job closes its connections, kills its ranks and fails their calls.
void DropWhatFollows(const Excerpt& end, const LogDigest& digest, Findings& findings) {
  std::erase_if(findings, [&](const LogFinding& other) {
    const Excerpt& evidence = other.evidence;
    if (other.origin == LogFinding::kComparison || other.cause == Cause("job-ended") ||
        digest.processes[evidence.process].who.is_from_kernel)
      return false;
    if (IsBrokenConnection(other)) return !Precedes(evidence, end, digest);
    // The lines of different ranks need not stand in the order in which they were written.
    return !IsCertain(other.certainty) && end.time && evidence.time &&
           Precedes(end, evidence, digest);
  });
}

void BlameScheduler(const LogDigest& digest, Findings& findings) {
  const LogFinding* ended = Find(findings, Cause("job-ended"));
  if (ended == nullptr) return;
  const Excerpt end = ended->evidence;
  // A job that has failed may linger until it is ended. Many survive a traceback, though.
  for (size_t sign = 0; sign < (IsCertain(ended->certainty) ? kTraceback : kTraceback + 1);
       ++sign) {
    if (digest.signs[sign] && Precedes(*digest.signs[sign], end, digest)) {
      std::erase_if(findings,
                    [](const LogFinding& one) { return one.cause == Cause("job-ended"); });
      return;
    }
  }
  DropWhatFollows(end, digest, findings);
}

void BlameLateRank(const LogDigest& digest, const Job& job, Findings& findings) {
  std::optional<LogFinding> compared = CompareRanks(digest, job);
  const auto is_watch = [](const LogFinding& one) { return one.origin == LogFinding::kComparison; };
  if (!compared || (!IsCertain(compared->certainty) && std::ranges::any_of(findings, is_watch)))
    return;
  const Excerpt first = digest.signs[kCollectiveTimeout].value_or(compared->evidence);
  const bool names_a_rank = compared->cause != Cause("collective-stuck") &&
                            (compared->cause != Cause("collective-mismatch") ||
                             compared->certainty != Certainty::kLikelyEffect);
  if (compared->origin == LogFinding::kSilence) {
    // The silent rank's own lines may tell that it is gone.
    for (size_t index = 0; index < digest.processes.size(); ++index) {
      const Signs& signs = digest.processes[index].signs;
      if ((signs[kTraceback] || signs[kCrash]) &&
          job.processes[index].rank == compared->culprit.rank &&
          compared->culprit.rank != kUntold) {
        compared->cause = Cause("rank-lost");
        compared->action = compared->cause->remedy;
      }
    }
    const LogFinding* lost = Find(findings, Cause("rank-lost"));
    if (lost != nullptr && !Precedes(first, lost->evidence, digest)) return;
  }
  if (names_a_rank) DropWhatFollows(first, digest, findings);
  if (!names_a_rank && std::ranges::any_of(findings, [&](const LogFinding& one) {
        return !IsBrokenConnection(one) || !Precedes(first, one.evidence, digest);
      }))
    return;
  if (LogFinding* known = Find(findings, compared->cause); known == nullptr) {
    findings.push_back(*std::move(compared));
  } else if (compared->certainty <= known->certainty || !known->culprit.is_known()) {
    compared->certainty = std::min(compared->certainty, known->certainty);
    *known = *std::move(compared);
  }
}

void BlameMissingRank(const LogDigest& digest, const Job& job, Findings& findings) {
  LogFinding* missing = Find(findings, Cause("rank-missing"));
  // Nearly all began an init, and none ended it.
  if (missing == nullptr && digest.signs[kInitBegan] && !digest.signs[kInitEnded] &&
      !ShowsFailure(digest) && !job.absent.empty() && 4 * std::ssize(job.absent) <= job.size) {
    missing = &findings.emplace_back(NewFinding(Cause("rank-missing"), Certainty::kLikelyEffect,
                                                *digest.signs[kInitBegan], job));
  }
  if (missing == nullptr) return;
  missing->culprit = job.absent.empty()
                         ? Identity()
                         : Identity{job.ExpectedHost(job.absent.front()), job.absent.front()};
}

void BlameDifference(const LogDigest& digest, const Job& job, Findings& findings) {
  if (job.differences.empty()) return;
  const TraitDifference& difference = job.differences.front();
  const TraitDifference::Variant& rarest = difference.variants.back();
  LogFinding* differ = Find(findings, Cause("ranks-differ"));
  if (differ == nullptr) {
    if (!ShowsFailure(digest)) return;
    differ = &findings.emplace_back(
        NewFinding(Cause("ranks-differ"), Certainty::kLikely, difference.evidence, job));
  }
  differ->culprit = *rarest.holders.begin();
  for (const auto& [rank, host] : job.hosts) {
    if (differ->culprit.rank == kUntold && host == differ->culprit.host)
      differ->culprit.rank = rank;
  }
}

// The kernel's and Slurm's words for a lack of memory name no rank; the launcher's do.
void NameVictimOfFullHost(Findings& findings) {
  LogFinding* full = Find(findings, Cause("host-memory-full"));
  const LogFinding* lost = Find(findings, Cause("rank-lost"));
  if (full != nullptr && full->culprit.rank == kUntold && lost != nullptr &&
      lost->culprit.is_known()) {
    full->culprit = lost->culprit;
  }
}

}  // namespace

void NameCulprits(const LogDigest& digest, const Job& job, Findings& findings) {
  BlameScheduler(digest, findings);
  BlameDifference(digest, job, findings);
  BlameLateRank(digest, job, findings);
  BlameLostRank(digest, job, findings);
  BlameMissingRank(digest, job, findings);
  NameVictimOfFullHost(findings);
}

}  // namespace nccl_gate
