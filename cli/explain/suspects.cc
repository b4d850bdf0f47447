#include "cli/explain/suspects.h"

#include <algorithm>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "cli/explain/findings.h"
#include "cli/explain/read/recovery.h"
#include "cli/explain/silent_causes.h"

namespace nccl_gate {
namespace {

constexpr size_t kMostSuspects = 4;

// Without a release in the log, every cause is possible.
bool ReleaseAllows(Cause cause, const std::set<int>& versions) {
  using namespace nccl::since;
  return versions.empty() || std::ranges::any_of(versions, [&](int version) {
           if (cause == Cause("no-memory-pools")) {
             return version >= kMemoryPools && version < kPoolFallback;
           }
           if (cause == Cause("cumem-host-broken")) return version >= kCuMemHostByDefault;
           if (cause == Cause("vmm-broken")) return version >= kCuMemByDefault;
           if (cause == Cause("multicast-broken")) return version >= kMulticast;
           if (cause == Cause("stack-unlimited")) return version < kOwnThreadStack;
           if (cause == Cause("release-bug")) return version < kSoundNicFusion;
           return true;
         });
}

// `doctor` has no trial for the others, or needs the job running.
bool DoctorSettles(Cause cause) {
  constexpr Cause kTried[] = {
      Cause("no-memory-pools"), Cause("vmm-broken"),       Cause("cumem-host-broken"),
      Cause("shm-too-small"),   Cause("shm-unpinnable"),   Cause("p2p-broken"),
      Cause("ipc-broken"),      Cause("library-unfit"),    Cause("multicast-broken"),
      Cause("driver-too-old"),  Cause("stack-unlimited"),  Cause("link-degraded"),
      Cause("gpu-fault"),       Cause("library-shadowed"), Cause("no-driver")};
  return absl::c_linear_search(kTried, cause);
}

// The causes that give this CUDA error at some call of NCCL's.
std::vector<Cause> CausesOfError(std::string_view error) {
  std::vector<Cause> causes;
  // In a bare exception, these words have most often come from multicast.
  if (error.find("1 'invalid argument'") != std::string_view::npos) {
    causes.emplace_back(Cause("multicast-broken"));
  }
  for (const CatalogueEntry& entry : kCatalogue) {
    if (std::ranges::any_of(entry.messages,
                            [&](const Signature& message) { return message.MatchesText(error); })) {
      causes.emplace_back(entry);
    }
  }
  return causes;
}

std::vector<Cause> CausesOfCudaError(const LogDigest& digest) {
  if (digest.unplaced_error) return CausesOfError(digest.unplaced_error->text);
  if (digest.signs[kInInitCall]) {
    return {Cause("multicast-broken"), Cause("no-memory-pools"), Cause("cumem-host-broken"),
            Cause("vmm-broken"),       Cause("driver-too-old"),  Cause("gpu-memory-full"),
            Cause("library-unfit")};
  }
  if (digest.signs[kInCollectiveCall]) {
    return {Cause("gpu-memory-full"), Cause("library-unfit"), Cause("cumem-host-broken"),
            Cause("vmm-broken"), Cause("p2p-broken")};
  }
  return {Cause("gpu-memory-full"), Cause("multicast-broken"), Cause("driver-too-old"),
          Cause("no-memory-pools"), Cause("library-unfit"),    Cause("p2p-broken")};
}

// The most telling sign comes first.
std::vector<Cause> CausesOfSigns(const LogDigest& digest) {
  const auto& signs = digest.signs;
  if (signs[kCudaError] || digest.unplaced_error) return CausesOfCudaError(digest);
  if (signs[kRefusedConnection]) return {Cause("bad-interface"), Cause("rank-lost")};
  if (signs[kProxyError]) {
    return {Cause("gpu-memory-full"), Cause("bad-interface"), Cause("rdma-gid-wrong"),
            Cause("memlock-low"), Cause("shm-too-small")};
  }
  if (signs[kSystemError]) {
    return {Cause("shm-too-small"), Cause("bad-interface"), Cause("memlock-low"),
            Cause("rdma-gid-wrong"), Cause("nvml-broken")};
  }
  if (signs[kInvalidUsage] && signs[kInCollectiveCall]) {
    return {Cause("library-unfit"), Cause("collective-mismatch"), Cause("bad-setting")};
  }
  if (signs[kInvalidUsage]) {
    return {Cause("duplicate-gpu"), Cause("net-unavailable"), Cause("ranks-differ"),
            Cause("bad-interface")};
  }
  if (signs[kInternalError]) {
    return {Cause("bad-interface"), Cause("ranks-differ"), Cause("topology-file-unfit"),
            Cause("release-bug"), Cause("gpu-memory-full")};
  }
  if (signs[kFirstCollectiveTimeout]) {
    return {Cause("p2p-broken"), Cause("collective-mismatch"), Cause("rdma-unreachable"),
            Cause("bad-interface")};
  }
  if (signs[kCollectiveTimeout]) {
    return {Cause("rank-stalled"), Cause("collective-mismatch"), Cause("rank-lost"),
            Cause("collective-stuck")};
  }
  if (signs[kServerTimeout] || signs[kDeepEpTimeout] ||
      (signs[kServerWaits] && !signs[kServerWentOn])) {
    return {Cause("rank-stalled"), Cause("collective-stuck"), Cause("collective-mismatch"),
            Cause("rank-lost")};
  }
  if (signs[kCrash] && (!digest.versions.empty() || signs[kInInitCall])) {
    return {Cause("cumem-host-broken"), Cause("library-unfit"), Cause("stack-unlimited")};
  }
  return {};
}

// The process whose main thread is where the fewest others' are. With calls that only enqueue,
// those that wait may be on any line that needs a result.
std::optional<Hint> CompareStacks(const std::vector<PythonStack>& stacks, int& odd_pid) {
  std::map<std::string_view, std::set<uint32_t>> by_frame;
  for (const PythonStack& stack : stacks) by_frame[stack.top.text].insert(stack.top.process);
  if (stacks.empty()) return std::nullopt;
  const auto commonness = [&](const PythonStack& stack) {
    return std::pair(stack.is_in_collective, by_frame[stack.top.text].size());
  };
  const auto& [odd, usual] = std::ranges::minmax(stacks, {}, commonness);
  const size_t alike = by_frame[usual.top.text].size();
  if (!usual.is_in_collective && alike < 2) return std::nullopt;
  const std::string others =
      absl::StrCat(alike, alike == 1 ? " process is in " : " processes are in ", usual.top.text);
  if (by_frame.size() == 1) return Hint{Cause("collective-stuck"), others, usual.top};
  odd_pid = odd.pid;
  return Hint{odd.is_in_collective ? Cause("collective-mismatch") : Cause("rank-stalled"),
              absl::StrCat(odd.pid == kUntold ? "one process" : absl::StrCat("process ", odd.pid),
                           " is in ", odd.top.text, ", while ", others),
              odd.top};
}

std::vector<Hint> HintsOf(const LogDigest& digest, const Job& job) {
  std::vector<Hint> hints = digest.hints;
  if (FellBackToSockets(digest, job)) {
    const auto& sign = digest.signs[digest.signs[kNoRdmaDevice] ? kNoRdmaDevice : kRdmaExpected];
    hints.push_back({Cause("net-unavailable"),
                     "NCCL uses sockets between the hosts, which is far slower if they have RDMA",
                     *sign});
  }
  if (!ShowsFailure(digest)) return hints;
  if (const auto& stranger = digest.signs[kStrangeConnection])
    hints.push_back({Cause("stray-connection"), "NCCL refused a connection", *stranger});
  // Buffered output can make a job seem to go on.
  for (const Hint& aside : digest.set_aside) {
    if (aside.reason == kWentOn)
      hints.push_back({aside.cause, "the job seems to have got over this", aside.excerpt});
  }
  return hints;
}

}  // namespace

Suspects FindSuspects(const LogDigest& digest, const Job& job) {
  std::vector<Hint> hints = HintsOf(digest, job);
  const auto is_hinted = [&](Cause cause) {
    return std::ranges::count(hints, cause, &Hint::cause) != 0;
  };
  // What both the error and the machine speak for comes first, and one place is kept for the rest
  // of what the machine does.
  std::vector<Cause> candidates = CausesOfSigns(digest);
  std::ranges::stable_sort(candidates, std::greater(), is_hinted);
  auto place = std::min<ptrdiff_t>(std::ssize(candidates), kMostSuspects - 1);
  for (const Hint& hint : hints) candidates.insert(candidates.begin() + place++, hint.cause);
  int odd_pid = kUntold;
  const std::optional<Hint> by_stacks = CompareStacks(digest.stacks, odd_pid);
  if (by_stacks) {
    hints.insert(hints.begin(), *by_stacks);
    candidates.insert(candidates.begin(), by_stacks->cause);
    candidates.insert(candidates.end(), {Cause("rank-stalled"), Cause("collective-mismatch")});
  }

  Suspects suspects;
  std::vector<Cause>& causes = suspects.causes;
  for (const Cause cause : candidates) {
    if (causes.size() < kMostSuspects && ReleaseAllows(cause, digest.versions) &&
        !digest.repaired.contains(cause) && !absl::c_linear_search(causes, cause)) {
      causes.push_back(cause);
      if (is_hinted(cause))
        suspects.hints.push_back(*std::ranges::find(hints, cause, &Hint::cause));
    }
  }
  if (causes.empty()) return suspects;
  // A hang leaves no warning.
  const bool hung =
      absl::c_linear_search(causes, Cause("collective-mismatch")) && !digest.signs[kInvalidUsage];
  suspects.doctor_settles_all = std::ranges::all_of(causes, DoctorSettles);
  if (odd_pid != kUntold) {
    suspects.command = absl::StrCat("py-spy dump --native --pid ", odd_pid);
  } else if (hung) {
    suspects.command = "nccl-gate run -- COMMAND 2>&1 | nccl-gate explain";
  } else if (suspects.doctor_settles_all || !ShowsFailure(digest)) {
    suspects.command = "nccl-gate doctor";
  } else {
    suspects.command = "NCCL_DEBUG=INFO COMMAND 2>&1 | nccl-gate explain";
  }
  return suspects;
}

}  // namespace nccl_gate
