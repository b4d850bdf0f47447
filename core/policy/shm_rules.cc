// Rules on NCCL's files in /dev/shm.

#include "absl/strings/str_cat.h"
#include "core/base/text.h"
#include "core/nccl/releases.h"
#include "core/policy/framework_switches.h"
#include "core/policy/planner.h"

namespace nccl_gate {
namespace {

bool UsesHostMemoryFiles(const Planner& planner) {
  return !planner.UsesCuMemHost() || planner.Breakage(kHostMemory);
}

bool HasPairWithoutP2p(const Planner& planner) {
  return planner.Effective("NCCL_P2P_DISABLE") == 1 || planner.machine.links.empty() ||
         planner.AnyLink(
             [](const Link& link) { return !link.p2p.usable() || link.path != Path::kNvl; });
}

// The number of ranks and communicators is not known yet, so this is generous: arming the repair
// costs nothing until NCCL really runs out.
uint64_t WorstCaseNeed(const Planner& planner) {
  constexpr uint64_t kLinkBytes = 10 * kMiB;
  constexpr uint64_t kLinksOfRank = 4;
  const uint64_t proxy_pool = (planner.NcclBefore(nccl::since::kLargeProxyPool) ? 33 : 66) * kMiB;
  const uint64_t links =
      HasPairWithoutP2p(planner) ? kLinksOfRank * kLinkBytes + planner.tuned_buffer_bytes : 0;
  // Without cuMem every communicator makes its files at init, used or not. A server has one for
  // each of its seven or so process groups once PyTorch creates them eagerly, and some of its own.
  const uint64_t communicators = !planner.UsesCuMem() ? 10 : UsesHostMemoryFiles(planner) ? 4 : 2;
  const uint64_t ranks = std::max(planner.machine.host_gpus, 2);
  return ranks * communicators * (proxy_pool + links);
}

// Behind an NVSwitch, the GPUs that this process cannot see are linked too.
bool MayUseShmTransport(const Planner& planner) {
  const bool sees_all = planner.machine.host_gpus <= std::ssize(planner.machine.gpus);
  return HasPairWithoutP2p(planner) || !ReachOfP2p(planner).farthest ||
         (!sees_all && planner.AnyGpu(&Gpu::nvlink_bridged));
}

void PlanPinning(Planner& planner) {
  const std::optional<std::string> evidence = planner.Breakage(kPinnedShm);
  if (!evidence || planner.Effective("NCCL_SHM_DISABLE") == 1 || !MayUseShmTransport(planner))
    return;
  if (UsesHostMemoryFiles(planner)) {
    planner.TurnOff(Cause("shm-unpinnable"), *evidence,
                    {"NCCL_SHM_DISABLE", "1", "pairs without P2P use the network, which is slower"},
                    planner.user.Integer("NCCL_SHM_DISABLE") == 0);
  } else {
    // Between processes, cuMem host memory takes the files' place; that must keep its speed.
    planner.plan.Add(Handling::kWarn,
                     {Cause("shm-unpinnable"), *evidence,
                      "if one process holds several ranks, set NCCL_SHM_DISABLE=1"});
  }
}

}  // namespace

void PlanSpilling(Planner& planner) {
  const SharedMemory& shm = planner.machine.shm;
  if (!shm.exists) {
    planner.plan.Add(Handling::kRefuse, {Cause("shm-too-small"), "/dev/shm does not exist",
                                         "create it; NCCL needs it to be there, even if empty"});
    return;
  }
  const uint64_t need = WorstCaseNeed(planner);
  // NCCL's files must not crowd out those of the program.
  if (shm.writable && shm.available.value_or(UINT64_MAX) >= need + kVllmQueueBytes) return;
  planner.AddRepair(
      Repair::kSharedMemory,
      {Cause("shm-too-small"),
       shm.writable ? absl::StrCat("/dev/shm has ", FormatBytes(shm.available.value_or(0)),
                                   " free and NCCL may need ", FormatBytes(need),
                                   ", beside the program's own use")
                    : "/dev/shm is read-only",
       "putting NCCL's segments in anonymous memory: the SHM transport stays on"});
}

void PlanSharedMemory(Planner& planner) {
  PlanPinning(planner);
  PlanSpilling(planner);
}

}  // namespace nccl_gate
