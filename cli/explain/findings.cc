#include "cli/explain/findings.h"

#include <algorithm>
#include <optional>

#include "absl/strings/match.h"
#include "cli/explain/culprits.h"
#include "cli/explain/program_errors.h"
#include "cli/explain/silent_causes.h"

namespace nccl_gate {
namespace {

// Nothing if the match does not hold for the releases that the log names.
std::optional<Certainty> Weigh(const Match& match, const std::set<int>& versions) {
  const Signature* signature = match.signature;
  if (signature == nullptr) return match.certainty;
  if (!signature->FitsVersion(versions.empty() ? 0 : *versions.begin())) return std::nullopt;
  const auto at_site = IsAtSite(match.location, signature->site, versions);
  if (!at_site) return std::nullopt;
  return std::max(*at_site, match.certainty);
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

Findings FoldMatches(const LogDigest& digest, const Job& job) {
  Findings findings;
  std::map<Cause, std::map<std::string, int>> peers;
  for (const Match& match : digest.matches) {
    const std::optional<Certainty> certainty = Weigh(match, digest.versions);
    if (!certainty || match.count == 0 || HasMoreSpecificMatch(match, digest)) continue;
    LogFinding found = NewFinding(match.cause, *certainty, match.excerpt, job);
    found.count = match.count;
    found.detail = match.detail;
    if (match.source == Match::kGate) found.origin = LogFinding::kGateLine;
    // Whoever reports a late rank is not that rank.
    if (match.cause == Cause("rank-stalled")) found.culprit = {};
    if (match.named.is_known()) {
      found.origin = LogFinding::kComparison;
      found.culprit = {std::string(ShortHost(match.named.host, digest)), match.named.rank};
    }
    if (!match.remedy.empty()) found.action = match.remedy;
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

// A GPU that fails gives its program the errors of a kernel's fault.
void PreferHardware(const LogDigest& digest, Findings& findings) {
  LogFinding* kernel = Find(findings, Cause("kernel-fault"));
  const LogFinding* gpu = Find(findings, Cause("gpu-fault"));
  if (kernel == nullptr || gpu == nullptr || gpu->certainty > Certainty::kLikely) return;
  const bool is_xid = digest.processes[kernel->evidence.process].who.is_from_kernel;
  if (!is_xid || !Precedes(kernel->evidence, gpu->evidence, digest))
    kernel->certainty = std::max(kernel->certainty, Certainty::kLikelyEffect);
}

// A port that goes down makes the transfers through it time out.
void PreferDeadPort(const LogDigest& digest, Findings& findings) {
  LogFinding* nic = Find(findings, Cause("rdma-nic-fault"));
  const LogFinding* timeout = Find(findings, Cause("rdma-unreachable"));
  if (nic != nullptr && timeout != nullptr && Precedes(nic->evidence, timeout->evidence, digest))
    nic->certainty = std::min(nic->certainty, timeout->certainty);
}

bool IsNoCause(const LogFinding& finding, const LogDigest& digest) {
  if (finding.origin != LogFinding::kLine || IsCertain(finding.certainty)) return false;
  const auto follows = [&](Sign sign) {
    const std::optional<Excerpt>& earlier = digest.signs[sign];
    return earlier && Precedes(*earlier, finding.evidence, digest);
  };
  // DeepEP's kernels trap when they have waited too long.
  if (finding.cause == Cause("kernel-fault")) return follows(kDeepEpTimeout);
  // A collective that was aborted leaves garbage too.
  if (absl::StrContains(finding.evidence.text, catalogue::kAbsurdSize))
    return follows(kCollectiveTimeout);
  // NCCL does without what it cannot open, so that matters only if it fails later.
  return finding.certainty == Certainty::kLikelyEffect &&
         (finding.cause == Cause("net-unavailable") || finding.cause == Cause("no-driver")) &&
         std::ranges::none_of(digest.processes, [](const ProcessRecord& process) {
           return (process.signs & kFailureSigns).any();
         });
}

// An NCCL call that fails for a reason of its own ends its rank, and the store with it. That the
// reason is not known does not make the broken connections the cause.
bool FollowsUnexplainedError(const LogFinding& finding, const LogDigest& digest) {
  if (!IsBrokenConnection(finding) || finding.certainty != Certainty::kLikelyEffect ||
      finding.origin == LogFinding::kComparison)
    return false;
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
    if (finding.origin == LogFinding::kComparison || finding.origin == LogFinding::kSilence)
      return finding.certainty >= Certainty::kCertainEffect ? -1 : 0;
    if (finding.cause == Cause("rank-lost")) return 2;
    return finding.reporters.empty() || finding.origin == LogFinding::kGateLine ? 1 : 0;
  };
  if (lateness(a) != lateness(b)) return lateness(a) < lateness(b);
  if (Precedes(a.evidence, b.evidence, digest)) return true;
  // A failure starts with few ranks and spreads to many.
  return !Precedes(b.evidence, a.evidence, digest) && a.reporters.size() < b.reporters.size();
}

}  // namespace

Findings FindCauses(const LogDigest& digest, const Job& job) {
  Findings findings = FoldMatches(digest, job);
  ConfirmFullGpu(digest, findings);
  TellPinningFromSpace(digest, findings);
  PreferHardware(digest, findings);
  PreferDeadPort(digest, findings);
  std::erase_if(findings, [&](const LogFinding& one) { return IsNoCause(one, digest); });
  NameCulprits(digest, job, findings);
  std::erase_if(findings,
                [&](const LogFinding& one) { return FollowsUnexplainedError(one, digest); });
  BlameProgram(digest, job, findings);
  InferSilentCause(digest, job, findings);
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

LogFinding* Find(Findings& findings, Cause cause) {
  const auto found = std::ranges::find(findings, cause, &LogFinding::cause);
  return found == findings.end() ? nullptr : &*found;
}

LogFinding NewFinding(Cause cause, Certainty certainty, const Excerpt& evidence, const Job& job) {
  return {cause, certainty, evidence, cause->remedy, job.processes[evidence.process]};
}

bool IsBrokenConnection(const LogFinding& finding) {
  return finding.cause == Cause("rank-lost") || finding.cause == Cause("store-unreachable") ||
         finding.cause == Cause("rank-missing");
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
  ranks.erase(kUntold);
  return ranks;
}

bool Precedes(const Excerpt& a, const Excerpt& b, const LogDigest& digest) {
  if (const double later = a.time && b.time ? SecondsBetween(*a.time, *b.time) : 0; later != 0)
    return later > 0;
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
