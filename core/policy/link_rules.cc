// Rules on how GPUs reach each other.

#include <cstdlib>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "core/policy/planner.h"

namespace nccl_gate {
namespace {

constexpr const char* kCostOfNoP2p = "GPUs exchange data through host memory, which is slower";

bool AnyLink(const Planner& planner, auto holds) {
  return std::any_of(planner.machine.links.begin(), planner.machine.links.end(), holds);
}

// The farthest path on which NCCL uses P2P.
struct Reach {
  std::optional<Path> farthest;  // Absent: none at all.
  bool chosen_by_user = false;
};

Reach ReachOfP2p(const Planner& planner) {
  if (planner.Effective("NCCL_P2P_DISABLE", 0) == 1) return {};
  if (const UserSetting* level = planner.user.Find("NCCL_P2P_LEVEL")) {
    static constexpr std::pair<const char*, std::optional<Path>> kNamed[] = {
        {"LOC", std::nullopt}, {"NVL", Path::kNvl}, {"NVB", Path::kNvl}, {"C2C", Path::kNvl},
        {"PIX", Path::kPix},   {"PXB", Path::kPxb}, {"P2C", Path::kPxb}, {"PXN", Path::kPxb},
        {"PHB", Path::kPhb},   {"SYS", Path::kSys}};
    for (const auto& [name, path] : kNamed) {
      if (level->value == name) return {path, true};
    }
    if (absl::ascii_isdigit(level->value[0])) {
      // The old numbering: 0 LOC, 1 PIX, 2 PXB, 3 PHB, more SYS.
      const long number = std::min(std::strtol(level->value.c_str(), nullptr, 0), 4L);
      return {number == 0 ? std::nullopt : std::optional(static_cast<Path>(number)), true};
    }
  }
  return {planner.machine.amd_cpu ? Path::kSys : Path::kPxb};
}

void DisableP2p(Planner& planner, Cause cause, const std::string& evidence) {
  planner.TurnOff(cause, evidence, {"NCCL_P2P_DISABLE", "1", kCostOfNoP2p},
                  planner.user.Integer("NCCL_P2P_DISABLE") == 0);
}

}  // namespace

void PlanMulticast(Planner& planner) {
  const int64_t setting = planner.Effective("NCCL_NVLS_ENABLE", 2);
  if (setting == 0) return;
  const bool forced = setting != 2;
  const Switch off{"NCCL_NVLS_ENABLE", "0", "large reductions do without the NVSwitch's help"};
  if (planner.machine.multicast.broken()) {
    planner.TurnOff(Cause::kMulticastBroken, planner.machine.multicast.Describe(), off, forced);
  } else if (planner.AnyGpu([](const Gpu& gpu) { return gpu.multicast_claimed; })) {
    // NVLS allocates with cuMem whatever NCCL_CUMEM_ENABLE says.
    std::optional<std::string> evidence = planner.Breakage(kVmm);
    if (!evidence) evidence = planner.Breakage(kFdHandles);
    if (evidence) planner.TurnOff(Cause::kVmmBroken, *evidence, off, forced);
  } else if (forced && AnyLink(planner, [](const Link& link) { return link.path == Path::kNvl; })) {
    planner.TurnOff(Cause::kMulticastBroken, "the GPUs report that they lack multicast", off, true);
  }
}

void PlanFabric(Planner& planner) {
  const int64_t setting = planner.Effective("NCCL_MNNVL_ENABLE", 2);
  const std::optional<std::string> evidence = planner.Breakage(kFabricHandles);
  if (setting == 0 || !evidence || !planner.UsesCuMem() ||
      !planner.AnyGpu([](const Gpu& gpu) { return gpu.in_fabric_clique; })) {
    return;
  }
  // Other hosts may have their channel, so this is not for one host to turn off.
  planner.plan.Add(
      setting == 1 ? Handling::kRefuse : Handling::kWarn,
      {Cause::kFabricUnavailable, *evidence,
       absl::StrCat("jobs that span hosts will fail: ", Lookup(Cause::kFabricUnavailable).remedy)});
}

void PlanIpc(Planner& planner) {
  const std::optional<std::string> evidence = planner.Breakage(kLegacyIpc);
  const Machine& machine = planner.machine;
  const bool has_no_p2p = !machine.links.empty() && machine.host_gpus <= std::ssize(machine.gpus) &&
                          !AnyLink(planner, [](const Link& link) { return link.p2p.claimed; });
  if (!evidence || planner.UsesCuMem() || has_no_p2p || !ReachOfP2p(planner).farthest) return;
  DisableP2p(planner, Cause::kIpcBroken, *evidence);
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
  const std::string evidence = absl::StrCat(
      "between GPUs ", nearest->first, " and ", nearest->second, " (",
      kPathNames[static_cast<int>(nearest->path)], "), ", nearest->p2p.trial.Describe());
  if (level || reach.chosen_by_user) {
    planner.TurnOff(
        Cause::kP2pBroken, evidence,
        {"NCCL_P2P_LEVEL", level ? kPathNames[static_cast<int>(*level)] : "LOC",
         level ? "pairs farther apart go through host memory, which is slower" : kCostOfNoP2p},
        reach.chosen_by_user);
  } else {
    DisableP2p(planner, Cause::kP2pBroken, evidence);
  }
}

}  // namespace nccl_gate
