#include "cli/explain/program_errors.h"

#include <algorithm>

namespace nccl_gate {
namespace {

// A failed collective leaves garbage and dead workers, over which the program then stumbles.
bool MayFollowAFailure(const Excerpt& exception, const LogDigest& digest, const Job& job) {
  for (size_t index = 0; index < kSignCount; ++index) {
    const std::optional<Excerpt>& sign = digest.signs[index];
    if (!sign || !kFailureSigns[index] || index == kTraceback) continue;
    const bool is_effect = index == kCollectiveTimeout || index == kServerTimeout ||
                           index == kRefusedConnection || index == kProcessDied;
    if (is_effect ? Precedes(*sign, exception, digest) : !Precedes(exception, *sign, digest))
      return true;
  }
  return RanksThatWaited(digest, job).contains(job.processes[exception.process].rank);
}

bool CanFollowFrom(const Excerpt& exception, const LogFinding& other, const LogDigest& digest,
                   const Job& job) {
  if (other.origin == LogFinding::kComparison || other.origin == LogFinding::kSilence) {
    const int rank = job.processes[exception.process].rank;
    return other.cause != Cause("collective-mismatch") &&
           other.cause != Cause("collective-stuck") &&
           (rank == kUntold || other.culprit.rank == kUntold || other.culprit.rank == rank);
  }
  // A launcher kills the ranks that outlive an exception, but a rank that was killed first is the
  // cause.
  if (other.cause == Cause("rank-lost") && other.certainty == Certainty::kLikely)
    return Precedes(exception, other.evidence, digest);
  return other.origin == LogFinding::kGateLine ||
         (IsBrokenConnection(other) && !Precedes(other.evidence, exception, digest));
}

}  // namespace

void BlameProgram(const LogDigest& digest, const Job& job, Findings& findings) {
  const Excerpt* first = nullptr;
  for (const FileEnding& ending : digest.endings) {
    if (ending.exception && (first == nullptr || Precedes(*ending.exception, *first, digest)))
      first = &*ending.exception;
  }
  if (first == nullptr || MayFollowAFailure(*first, digest, job) ||
      !std::ranges::all_of(findings, [&](const LogFinding& other) {
        return CanFollowFrom(*first, other, digest, job);
      }))
    return;
  LogFinding finding = NewFinding(Cause("program-error"), Certainty::kLikely, *first, job);
  finding.reporters = {finding.culprit};
  std::erase_if(findings,
                [](const LogFinding& other) { return other.origin != LogFinding::kGateLine; });
  findings.push_back(std::move(finding));
}

}  // namespace nccl_gate
