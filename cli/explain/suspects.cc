#include "cli/explain/suspects.h"

#include <algorithm>

#include "absl/algorithm/container.h"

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
      Cause("no-memory-pools"), Cause("vmm-broken"),     Cause("cumem-host-broken"),
      Cause("shm-too-small"),   Cause("shm-unpinnable"), Cause("p2p-broken"),
      Cause("ipc-broken"),      Cause("library-unfit"),  Cause("multicast-broken"),
      Cause("driver-too-old"),  Cause("stack-unlimited")};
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
    return {Cause("collective-mismatch"), Cause("rank-lost"), Cause("rdma-unreachable"),
            Cause("p2p-broken")};
  }
  if (signs[kCrash] && !digest.versions.empty()) {
    return {Cause("cumem-host-broken"), Cause("library-unfit"), Cause("stack-unlimited")};
  }
  return {};
}

}  // namespace

Suspects FindSuspects(const LogDigest& digest) {
  Suspects suspects;
  std::vector<Cause>& causes = suspects.causes;
  for (const Cause cause : CausesOfSigns(digest)) {
    if (causes.size() < kMostSuspects && ReleaseAllows(cause, digest.versions) &&
        !digest.repaired.contains(cause) && !absl::c_linear_search(causes, cause)) {
      causes.push_back(cause);
    }
  }
  if (causes.empty()) return suspects;
  // A hang leaves no warning.
  const bool hung = digest.signs[kCollectiveTimeout] && !digest.signs[kCudaError];
  suspects.doctor_settles_all = std::ranges::all_of(causes, DoctorSettles);
  suspects.command = suspects.doctor_settles_all ? "nccl-gate doctor"
                     : hung ? "TORCH_DISTRIBUTED_DEBUG=DETAIL NCCL_DEBUG=INFO COMMAND 2>&1 | "
                              "nccl-gate explain"
                            : "NCCL_DEBUG=INFO COMMAND 2>&1 | nccl-gate explain";
  return suspects;
}

}  // namespace nccl_gate
