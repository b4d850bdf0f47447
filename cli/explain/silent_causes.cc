#include "cli/explain/silent_causes.h"

#include <algorithm>

#include "absl/strings/match.h"

namespace nccl_gate {
namespace {

const std::optional<Excerpt>& DeathIn(const LogDigest& digest) {
  return digest.signs[digest.signs[kProcessDied] ? kProcessDied : kCrash];
}

// Whoever started a process reports its end after any failure, which is then the one to explain.
bool DiedOfItself(const LogDigest& digest) {
  const auto& signs = digest.signs;
  const std::optional<Excerpt>& death = DeathIn(digest);
  if (!death) return false;
  for (size_t sign = 0; sign < kCrash; ++sign) {
    if (signs[sign] && !Precedes(*death, *signs[sign], digest)) return false;
  }
  // A crash in an init has suspects of its own.
  return !signs[kCrash] || signs[kInitEnded] || (digest.versions.empty() && !signs[kInInitCall]);
}

// XLA's threads, one for each GPU, meet before a collective. In an init they all wait for NCCL.
bool XlaMissesAThread(const LogDigest& digest) {
  static const Pattern kMeeting("participants to arrive|not all of them arrived");
  const std::optional<Excerpt>& wait = digest.signs[kServerWaits];
  return wait && !digest.signs[kServerWentOn] && kMeeting.IsIn(wait->text) &&
         !absl::StrContains(wait->text, "clique");
}

bool RasSeesNoDifference(const LogDigest& digest) {
  return !digest.ras.empty() && digest.ras.back().empty();
}

}  // namespace

void InferSilentCause(const LogDigest& digest, const Job& job, Findings& findings) {
  const auto& signs = digest.signs;
  const auto is_cause = [](const LogFinding& one) {
    return one.certainty < Certainty::kCertainEffect;
  };
  const auto is_stuck = [](const LogFinding& one) {
    return one.cause == Cause("collective-stuck");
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
  } else if (signs[kCrash] && signs[kNcclFrame]) {
    findings.push_back(NewFinding(Cause("nccl-crashed"), Certainty::kLikely, *signs[kCrash], job));
    findings.back().detail = "its backtrace has " + signs[kNcclFrame]->text;
  } else if (!ShowsFailure(digest) && signs[kRdmaExpected] && FellBackToSockets(digest, job)) {
    findings.push_back(
        NewFinding(Cause("net-unavailable"), Certainty::kLikely, *signs[kRdmaExpected], job));
    findings.back().detail =
        "NCCL found no RDMA that works, and uses sockets between the hosts, which is far slower";
    findings.back().action =
        "give the job the RDMA devices (/dev/infiniband) and their libraries, and check "
        "NCCL_IB_HCA; NCCL_NET=IB, or the plugin's name, makes NCCL fail in place of falling back";
  } else if (std::ranges::all_of(findings, is_stuck) && signs[kFirstCollectiveTimeout] &&
             signs[kUsesP2p] && !signs[kUsesNetwork] && !signs[kRdmaWarning]) {
    // The ranks met and connected, by nothing but P2P, and then no data arrived.
    findings.push_back(
        NewFinding(Cause("p2p-broken"), Certainty::kLikely, *signs[kFirstCollectiveTimeout], job));
  } else if (findings.empty() && DiedOfItself(digest)) {
    findings.push_back(
        NewFinding(Cause("rank-lost"), Certainty::kLikelyEffect, *DeathIn(digest), job));
    // The line is its parent's, and only a launcher's summary tells which rank it was.
    if (!signs[kCrash]) findings.back().culprit.rank = kUntold;
  } else if (findings.empty() && !ShowsFailure(digest) && XlaMissesAThread(digest)) {
    findings.push_back(
        NewFinding(Cause("rank-stalled"), Certainty::kLikelyEffect, *signs[kServerWaits], job));
    findings.back().action =
        "see where the thread of the GPU that does not wait is, with py-spy dump --native";
  } else if (findings.empty() && signs[kCollectiveTimeout] && RasSeesNoDifference(digest)) {
    findings.push_back(NewFinding(Cause("collective-stuck"), Certainty::kLikelyEffect,
                                  *signs[kCollectiveTimeout], job));
    findings.back().culprit = {};
    findings.back().detail = "RAS finds that all ranks answer and have made the same calls";
  }
}

bool FellBackToSockets(const LogDigest& digest, const Job& job) {
  // Few hosts have more GPUs.
  constexpr int kMostOnAHost = 8;
  const auto& signs = digest.signs;
  const bool spans_hosts = job.all_hosts.size() > 1 || signs[kUsesNetwork] ||
                           (job.size > kMostOnAHost && std::ssize(job.hosts) < job.size);
  const auto is_sockets = [](const auto& trait) {
    return trait.first == Trait(kNetwork, "Socket");
  };
  return spans_hosts && (signs[kNoRdmaDevice] || signs[kRdmaExpected]) && !signs[kSocketsChosen] &&
         std::ranges::any_of(digest.traits, is_sockets);
}

}  // namespace nccl_gate
