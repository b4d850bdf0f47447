// Rules on how GPUs reach each other.

#include <algorithm>
#include <cstdlib>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "core/nccl/releases.h"
#include "core/policy/planner.h"

namespace nccl_gate {
namespace {

constexpr const char* kCostOfNoP2p = "GPUs exchange data through host memory, which is slower";

std::optional<Reach> ReachOfLevel(const Planner& planner, const std::string& level) {
  struct Named {
    const char* name;
    std::optional<Path> path;
    int since = 0;  // An older NCCL ignores the name, and keeps its default.
  };
  static constexpr Named kNamed[] = {{"LOC", std::nullopt},
                                     {"NVL", Path::kNvl},
                                     {"NVB", Path::kNvl},
                                     {"C2C", Path::kNvl, nccl::since::kLevelC2c},
                                     {"PIX", Path::kPix},
                                     {"PXB", Path::kPxb},
                                     {"P2C", Path::kPxb, nccl::since::kLevelP2c},
                                     {"PXN", Path::kPxb},
                                     {"PHB", Path::kPhb},
                                     {"SYS", Path::kSys}};
  for (const auto& [name, path, since] : kNamed) {
    if (level == name && !planner.NcclBefore(since)) return Reach{path, true};
  }
  if (!absl::ascii_isdigit(level[0])) return std::nullopt;
  // The old numbering: 0 LOC, 1 PIX, 2 PXB, 3 PHB, more SYS.
  const long number = std::min(std::strtol(level.c_str(), nullptr, 0), 4L);
  return Reach{number == 0 ? std::nullopt : std::optional(static_cast<Path>(number)), true};
}

// NVB is NVLink too, relayed by a third GPU.
const char* LevelName(Path path) {
  return path == Path::kNvl ? "NVB" : kPathNames[static_cast<int>(path)];
}

// NCCL looks for NVLS routes only there, so elsewhere forcing it on does no harm.
bool IsHopperOnNvSwitch(const Planner& planner) {
  return planner.AnyLink([](const Link& link) { return link.path == Path::kNvl; }) &&
         planner.AllGpus(
             [](const Gpu& gpu) { return gpu.architecture >= 90 && !gpu.nvlink_bridged; });
}

std::string DescribeBreakage(const Link& link) {
  return absl::StrCat("between GPUs ", link.first, " and ", link.second, " (",
                      kPathNames[static_cast<int>(link.path)], "), ", link.p2p.trial.Describe());
}

void PlanWindows(Planner& planner) {
  const std::vector<Link>& links = planner.machine.links;
  const auto broken =
      std::ranges::find_if(links, [](const Link& link) { return link.p2p.trial.broken(); });
  if (broken == links.end() || !planner.NcclFrom(nccl::since::kWindowsIgnoreP2pSettings) ||
      !WindowsMapEveryPeer(planner)) {
    return;
  }
  planner.TurnOff(Cause("p2p-broken"), DescribeBreakage(*broken),
                  {"NCCL_WIN_ENABLE", "0", "registered windows count as ordinary buffers"},
                  planner.user.Integer("NCCL_WIN_ENABLE").has_value());
}

void DisableP2p(Planner& planner, Cause cause, const std::string& evidence) {
  planner.TurnOff(cause, evidence, {"NCCL_P2P_DISABLE", "1", kCostOfNoP2p},
                  planner.user.Integer("NCCL_P2P_DISABLE") == 0);
}

void PlanMulticast(Planner& planner) {
  const int64_t setting = planner.Effective("NCCL_NVLS_ENABLE");
  if (setting == 0) return;
  const bool forced = setting != 2;
  const Switch off{"NCCL_NVLS_ENABLE", "0", "large reductions do without the NVSwitch's help"};
  if (planner.machine.multicast.broken()) {
    planner.TurnOff(Cause("multicast-broken"), planner.machine.multicast.Describe(), off, forced);
  } else if (planner.AnyGpu(&Gpu::multicast_claimed)) {
    // NVLS allocates with cuMem whatever NCCL_CUMEM_ENABLE says.
    if (const auto evidence = planner.CuMemBreakage())
      planner.TurnOff(Cause("vmm-broken"), *evidence, off, forced);
  } else if (forced && IsHopperOnNvSwitch(planner)) {
    planner.TurnOff(Cause("multicast-broken"), "the GPUs report that they lack multicast", off,
                    true);
  }
}

void PlanFabric(Planner& planner) {
  const int64_t setting = planner.Effective("NCCL_MNNVL_ENABLE");
  const std::optional<std::string> evidence = planner.Breakage(kFabricHandles);
  if (setting == 0 || !evidence || !planner.UsesCuMem() ||
      !planner.AnyGpu(&Gpu::in_fabric_clique)) {
    return;
  }
  // NCCL looks for the channel only in a job that leaves this host's NVLinks.
  const bool is_nvlinked =
      !planner.AnyLink([](const Link& link) { return link.path != Path::kNvl; });
  // Other hosts may have their channel, so this is not for one host to turn off.
  planner.plan.Add(
      setting == 1  ? Handling::kRefuse
      : is_nvlinked ? Handling::kWarnAcrossHosts
                    : Handling::kWarn,
      {Cause("fabric-unavailable"), *evidence,
       absl::StrCat("jobs that span hosts will fail: ", Cause("fabric-unavailable")->remedy)});
}

void PlanIpc(Planner& planner) {
  const std::optional<std::string> evidence = planner.Breakage(kLegacyIpc);
  const Machine& machine = planner.machine;
  const bool has_no_p2p = !machine.links.empty() && machine.host_gpus <= std::ssize(machine.gpus) &&
                          !planner.AnyLink([](const Link& link) { return link.p2p.claimed; });
  if (!evidence || planner.UsesCuMem() || has_no_p2p || !ReachOfP2p(planner).farthest) return;
  // Ranks of one process export their buffers too, but never import them.
  const bool export_fails = planner.AnyGpu([](const Gpu& gpu) {
    const Outcome& trial = gpu.features[kLegacyIpc].trial;
    return trial.broken() && trial.call == "cuIpcGetMemHandle";
  });
  if (planner.facts.process.holds_all_ranks && !export_fails) return;
  DisableP2p(planner, Cause("ipc-broken"), *evidence);
}

void PlanP2p(Planner& planner) {
  const Reach reach = ReachOfP2p(planner);
  if (!reach.farthest) return;
  // An unknown path may be the nearest of all.
  const auto distance = [](const Link& link) {
    return link.path == Path::kUnknown ? Path::kNvl : link.path;
  };
  const Link* nearest = nullptr;
  for (const Link& link : planner.machine.links) {
    if (!link.p2p.trial.broken() || distance(link) > *reach.farthest) continue;
    if (nearest == nullptr || distance(link) < distance(*nearest)) nearest = &link;
  }
  if (nearest == nullptr) return;

  // Past PXB a level could turn on what NCCL leaves off by default.
  const Path cap = reach.chosen_by_user ? *reach.farthest : Path::kPxb;
  std::optional<Path> level;
  for (const Link& link : planner.machine.links) {
    if (link.p2p.usable() && link.path < distance(*nearest) && link.path <= cap) {
      level = std::max(level.value_or(link.path), link.path);
    }
  }
  const std::string evidence = DescribeBreakage(*nearest);
  if (level || reach.chosen_by_user) {
    planner.TurnOff(
        Cause("p2p-broken"), evidence,
        {"NCCL_P2P_LEVEL", level ? LevelName(*level) : "LOC",
         level ? "pairs farther apart go through host memory, which is slower" : kCostOfNoP2p},
        reach.chosen_by_user);
  } else {
    DisableP2p(planner, Cause("p2p-broken"), evidence);
  }
}

}  // namespace

Reach ReachOfP2p(const Planner& planner) {
  if (planner.Effective("NCCL_P2P_DISABLE") == 1) return {};
  return ReachOfLevel(planner, planner.user.Value("NCCL_P2P_LEVEL"))
      .value_or(Reach{planner.machine.amd_cpu ? Path::kSys : Path::kPxb});
}

bool WindowsMapEveryPeer(const Planner& planner) {
  // Before the probe, cuMem has to be taken for on.
  const bool uses_cumem = planner.machine.gpus.empty() ? planner.Effective("NCCL_CUMEM_ENABLE") != 0
                                                       : planner.UsesCuMem();
  return !planner.NcclBefore(nccl::since::kWindowsIgnoreP2pSettings) && uses_cumem &&
         planner.Effective("NCCL_WIN_ENABLE") != 0;
}

void PlanLinks(Planner& planner) {
  PlanMulticast(planner);
  PlanFabric(planner);
  PlanIpc(planner);
  PlanP2p(planner);
  PlanWindows(planner);
}

}  // namespace nccl_gate
