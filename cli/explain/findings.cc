#include "cli/explain/findings.h"

#include <algorithm>
#include <optional>

#include "absl/strings/match.h"

namespace nccl_gate {
namespace {

using Findings = std::vector<LogFinding>;

// Nothing if the match does not hold for the releases that the log names.
std::optional<Certainty> Weigh(const Match& match, const std::set<int>& versions) {
  const Signature* signature = match.signature;
  if (signature == nullptr) return match.certainty;
  if (!signature->FitsVersion(versions.empty() ? 0 : *versions.begin())) return std::nullopt;
  const auto at_site = IsAtSite(match.location, signature->site, versions);
  if (!at_site) return std::nullopt;
  return std::max(*at_site, signature->certainty);
}

// "out of memory" means a full GPU, except at the calls where it is known to mean something else.
bool HasMoreSpecificMatch(const Match& general, const LogDigest& digest) {
  if (general.signature == nullptr || general.signature->site != CallSite::kAnywhere) return false;
  return std::ranges::any_of(digest.matches, [&](const Match& other) {
    return other.signature != nullptr && other.cause != general.cause &&
           (other.signature->site != CallSite::kAnywhere || other.signature->needs_version) &&
           other.location.file == general.location.file &&
           other.location.line == general.location.line &&
           other.signature->MatchesText(general.excerpt.text) && Weigh(other, digest.versions);
  });
}

LogFinding* Find(Findings& findings, Cause cause) {
  const auto found = std::ranges::find(findings, cause, &LogFinding::cause);
  return found == findings.end() ? nullptr : &*found;
}

LogFinding NewFinding(Cause cause, Certainty certainty, const Excerpt& evidence, const Job& job) {
  return {cause, certainty, evidence, cause->remedy, job.processes[evidence.process]};
}

Findings FoldMatches(const LogDigest& digest, const Job& job) {
  Findings findings;
  std::map<Cause, std::map<std::string, int>> peers;
  for (const Match& match : digest.matches) {
    const std::optional<Certainty> certainty = Weigh(match, digest.versions);
    if (!certainty || match.count == 0 || HasMoreSpecificMatch(match, digest)) continue;
    LogFinding found = NewFinding(match.cause, *certainty, match.excerpt, job);
    found.count = match.count;
    found.is_from_gate = match.signature == nullptr;
    if (match.signature != nullptr && !match.signature->remedy.empty()) {
      found.action = match.signature->remedy;
    }
    LogFinding* known = Find(findings, match.cause);
    if (known == nullptr) {
      known = &findings.emplace_back(found);
    } else if (*certainty < known->certainty) {
      *known = found;
    } else if (*certainty == known->certainty) {
      // One line can fit two signatures, so counts are not added up.
      found.count = known->count = std::max(known->count, found.count);
      found.reporters = known->reporters;
      if (Precedes(found.evidence, known->evidence, digest)) *known = found;
    }
    if (*certainty == known->certainty) {
      for (const uint32_t process : match.processes)
        known->reporters.insert(job.processes[process]);
    }
    for (const auto& [peer, count] : match.peers) {
      peers[match.cause][std::string(ShortHost(peer, digest))] += count;
    }
  }
  for (LogFinding& finding : findings) {
    int most = 0;
    for (const auto& [peer, count] : peers[finding.cause]) {
      if (count >= most) finding.peer = count > most ? peer : std::string();
      most = std::max(most, count);
    }
  }
  return findings;
}

// NCCL names the allocation that the error came from.
void ConfirmFullGpu(const LogDigest& digest, Findings& findings) {
  LogFinding* full = Find(findings, Cause("gpu-memory-full"));
  if (full == nullptr || !absl::StrContains(full->evidence.text, catalogue::kCuda)) return;
  for (const Match& match : digest.matches) {
    if (match.cause == full->cause && match.certainty == Certainty::kLikelyEffect &&
        match.processes.contains(full->evidence.process)) {
      full->certainty = Certainty::kCertain;
    }
  }
}

// Early releases give no reason for a segment that fails, but the kind of error tells.
void TellPinningFromSpace(const LogDigest& digest, Findings& findings) {
  LogFinding* shm = Find(findings, Cause("shm-too-small"));
  if (shm != nullptr && shm->certainty == Certainty::kLikely && digest.signs[kCudaError] &&
      !digest.signs[kSystemError] && absl::StrContains(shm->evidence.text, "memory segment") &&
      Find(findings, Cause("shm-unpinnable")) == nullptr) {
    shm->cause = Cause("shm-unpinnable");
    shm->action = shm->cause->remedy;
  }
}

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
    if ((signs[kTraceback] || signs[kCrash]) && who.rank != kUnknown &&
        !waited.contains(who.rank)) {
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
  if (lost != nullptr && lost->certainty == Certainty::kLikely) {
    if (WasKilledFirst(*lost, digest, job)) {
      // Its launcher may say so several times, and name the rank only once.
      for (const Identity& victim : lost->reporters) {
        if (lost->culprit.rank == kUnknown && victim.rank != kUnknown) lost->culprit = victim;
      }
      if (lost->culprit.rank == kUnknown) {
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
  if (lost != nullptr) {
    lost->culprit = FindLostRank(digest, job, lost->peer);
  } else if (digest.signs[kCollectiveTimeout] && job.size > 2 &&
             std::ssize(RanksThatWaited(digest, job)) == job.size - 1 && job.absent.empty()) {
    findings.push_back(NewFinding(Cause("rank-lost"), Certainty::kLikelyEffect,
                                  *digest.signs[kCollectiveTimeout], job));
    findings.back().culprit = FindLostRank(digest, job, {});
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
    if (differ->culprit.rank == kUnknown && host == differ->culprit.host)
      differ->culprit.rank = rank;
  }
}

// Causes that leave no message of their own.
void InferFromSigns(const LogDigest& digest, const Job& job, Findings& findings) {
  const auto& signs = digest.signs;
  const auto is_cause = [](const LogFinding& one) {
    return one.certainty < Certainty::kCertainEffect;
  };
  if (std::ranges::any_of(findings, is_cause)) return;
  if (signs[kBlackwellServer] && ShowsFailure(digest) && !digest.versions.empty() &&
      *digest.versions.rbegin() < nccl::since::kBlackwellServers) {
    findings.push_back(
        NewFinding(Cause("library-unfit"), Certainty::kLikely, *signs[kBlackwellServer], job));
    findings.back().action = "install NCCL 2.25.1 or later, the first that supports this GPU";
  } else if (signs[kKernelTooLarge] && (ShowsFailure(digest) || !signs[kInitEnded])) {
    // Releases that cannot launch on this GPU say so only as information.
    findings.push_back(
        NewFinding(Cause("library-unfit"), Certainty::kLikely, *signs[kKernelTooLarge], job));
  } else if (findings.empty() && signs[kFirstCollectiveTimeout] && signs[kUsesP2p] &&
             !signs[kUsesNetwork] && !signs[kRdmaWarning]) {
    // The ranks met and connected, by nothing but P2P, and then no data arrived.
    findings.push_back(
        NewFinding(Cause("p2p-broken"), Certainty::kLikely, *signs[kFirstCollectiveTimeout], job));
  }
}

// The kernel's and Slurm's words for a lack of memory name no rank; the launcher's do.
void NameVictimOfFullHost(Findings& findings) {
  LogFinding* full = Find(findings, Cause("host-memory-full"));
  const LogFinding* lost = Find(findings, Cause("rank-lost"));
  if (full != nullptr && full->culprit.rank == kUnknown && lost != nullptr &&
      lost->culprit.is_known()) {
    full->culprit = lost->culprit;
  }
}

// An NCCL call that fails for a reason of its own ends its rank, and the store with it. That the
// reason is not known does not make the broken connections the cause.
bool FollowsUnexplainedError(const LogFinding& finding, const LogDigest& digest) {
  const bool is_broken_connection = finding.cause == Cause("rank-lost") ||
                                    finding.cause == Cause("store-unreachable") ||
                                    finding.cause == Cause("rank-missing");
  if (!is_broken_connection || finding.certainty != Certainty::kLikelyEffect) return false;
  if (digest.signs[kCudaError] || digest.signs[kInvalidUsage]) return true;
  // Early releases give these two for a connection of NCCL's own that breaks.
  const std::string& text = finding.evidence.text;
  return (digest.signs[kSystemError] || digest.signs[kInternalError]) &&
         !absl::StrContains(text, "remote p") && !absl::StrContains(text, "Call to ") &&
         !absl::StrContains(text, "NET/");
}

bool Outranks(const LogFinding& a, const LogFinding& b, const LogDigest& digest) {
  if (a.certainty != b.certainty) return a.certainty < b.certainty;
  // Whatever ends a rank closes its connections. A difference, and what the gate warns of at the
  // start, may be harmless.
  const auto lateness = [](const LogFinding& finding) {
    if (finding.cause == Cause("rank-lost")) return 2;
    return finding.reporters.empty() || finding.is_from_gate ? 1 : 0;
  };
  if (lateness(a) != lateness(b)) return lateness(a) < lateness(b);
  if (Precedes(a.evidence, b.evidence, digest)) return true;
  // A failure starts with few ranks and spreads to many.
  return !Precedes(b.evidence, a.evidence, digest) && a.reporters.size() < b.reporters.size();
}

}  // namespace

std::vector<LogFinding> FindCauses(const LogDigest& digest, const Job& job) {
  Findings findings = FoldMatches(digest, job);
  ConfirmFullGpu(digest, findings);
  TellPinningFromSpace(digest, findings);
  BlameDifference(digest, job, findings);
  BlameLostRank(digest, job, findings);
  BlameMissingRank(digest, job, findings);
  NameVictimOfFullHost(findings);
  std::erase_if(findings,
                [&](const LogFinding& one) { return FollowsUnexplainedError(one, digest); });
  InferFromSigns(digest, job, findings);
  // Some lines have times and some do not, so this is no order that std::sort could use.
  for (auto next = findings.begin(); next != findings.end(); ++next) {
    auto best = next;
    for (auto other = next + 1; other != findings.end(); ++other) {
      if (Outranks(*other, *best, digest)) best = other;
    }
    std::rotate(next, best, best + 1);
  }
  return findings;
}

std::set<int> RanksThatWaited(const LogDigest& digest, const Job& job) {
  std::set<int> ranks;
  for (size_t index = 0; index < digest.processes.size(); ++index) {
    const Signs& signs = digest.processes[index].signs;
    if (signs[kCollectiveTimeout] || signs[kRefusedConnection])
      ranks.insert(job.processes[index].rank);
  }
  for (const Match& match : digest.matches) {
    if (match.certainty < Certainty::kCertainEffect && match.cause != Cause("rdma-unreachable")) {
      continue;
    }
    for (const uint32_t process : match.processes) ranks.insert(job.processes[process].rank);
  }
  ranks.erase(kUnknown);
  return ranks;
}

bool Precedes(const Excerpt& a, const Excerpt& b, const LogDigest& digest) {
  if (a.time && b.time && a.time->microseconds != b.time->microseconds) {
    return a.time->microseconds < b.time->microseconds;
  }
  return digest.processes[a.process].who.file == digest.processes[b.process].who.file &&
         a.line < b.line;
}

bool ShowsFailure(const LogDigest& digest) {
  for (size_t sign = 0; sign < kSignCount; ++sign) {
    if (kFailureSigns[sign] && digest.signs[sign]) return true;
  }
  return !digest.matches.empty();
}

}  // namespace nccl_gate
