// Rules on what is tried, and on what is left unverified.

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "core/policy/planner.h"

namespace nccl_gate {
namespace {

ProbeScope ScopeOfPlanner(const Planner& planner) {
  ProbeScope scope{
      .farthest_p2p = WindowsMapEveryPeer(planner) ? Path::kSys : ReachOfP2p(planner).farthest,
      .multicast = planner.Effective("NCCL_NVLS_ENABLE") != 0,
      .topology_file = TopologyFile(planner.user)};
  scope.left_out[kHostMemory] = planner.Effective("NCCL_CUMEM_HOST_ENABLE") == 0;
  scope.left_out[kPinnedShm] = planner.Effective("NCCL_SHM_DISABLE") == 1;
  for (const Cause cause : SkipsIn(planner.user).causes) {
    for (size_t i = 0; i < kGpuFeatureCount; ++i) {
      if (kGpuFeatures[i].cause == cause->id) scope.left_out.set(i);
    }
    if (cause == Cause("p2p-broken")) scope.farthest_p2p.reset();
    // The multicast trial is made of VMM's calls.
    if (cause == Cause("multicast-broken") || cause == Cause("vmm-broken")) scope.multicast = false;
  }
  return scope;
}

bool IsUnverified(const Outcome& outcome) {
  return outcome.state == State::kUnknown && outcome.failure != Failure::kSkipped;
}

}  // namespace

Skips SkipsIn(const UserSettings& user) {
  Skips skips;
  const std::string list = user.Value("NCCL_GATE_SKIP");
  for (const std::string_view word :
       absl::StrSplit(list, absl::ByAnyChar(", \t\r"), absl::SkipEmpty())) {
    if (const std::optional<Cause> cause = FindCause(absl::AsciiStrToLower(word))) {
      skips.causes.insert(*cause);
    } else {
      skips.unknown_ids.emplace_back(word);
    }
  }
  return skips;
}

ProbeScope ScopeOf(const UserSettings& user, bool crosses_host_bridges_by_default) {
  const Facts facts{.machine = {.amd_cpu = crosses_host_bridges_by_default}};
  return ScopeOfPlanner(Planner(facts, user));
}

ProbeScope ScopeOfNccl(const UserSettings& user, int nccl_version, bool amd_cpu) {
  const Facts facts{.machine = {.amd_cpu = amd_cpu}, .library = Library{.version = nccl_version}};
  const Planner planner(facts, user);
  ProbeScope scope = ScopeOfPlanner(planner);
  if (planner.NcclBefore(nccl::since::kMemoryPools)) scope.left_out.set(kPools);
  if (planner.NcclBefore(nccl::since::kCuMemHost)) scope.left_out.set(kHostMemory);
  if (planner.Effective("NCCL_CUMEM_ENABLE") == 0)
    scope.left_out.set(kVmm).set(kFdHandles).set(kFabricHandles);
  if (planner.Effective("NCCL_MNNVL_ENABLE") == 0) scope.left_out.set(kFabricHandles);
  if (!ReachOfP2p(planner).farthest) scope.left_out.set(kLegacyIpc);
  return scope;
}

std::vector<NamedValue> AnonymousSettings(const UserSettings& user) {
  std::vector<NamedValue> settings;
  for (const auto& [name, setting] : user.values) {
    const SettingEntry* entry = FindSetting(name);
    if (entry == nullptr || setting.value.empty()) continue;
    const bool is_plain = entry->type != SettingType::kText || entry->agreement != Agreement::kNone;
    // An interface such as enx001122334455 is named after its hardware address.
    const bool is_filter =
        name.starts_with("NCCL_SOCKET_") && setting.value.find('x') == std::string::npos;
    if (name.starts_with("NCCL_GATE_") ? name == "NCCL_GATE_SKIP" : is_plain || is_filter) {
      settings.push_back({name, setting.value});
    }
  }
  return settings;
}

std::vector<Unchecked> ListUntried(const Machine& machine, const ProbeScope& scope) {
  std::vector<Unchecked> list;
  const auto check = [&](const std::string& what, const Outcome& outcome) {
    if (!IsUnverified(outcome)) return;
    const std::string reason = outcome == Outcome() ? "it was not tried" : outcome.Describe();
    // Things that went unchecked for the same reason share an entry.
    const auto same = std::ranges::find(list, reason, &Unchecked::reason);
    if (same == list.end()) return list.push_back({what, reason});
    absl::StrAppend(&same->what, "; ", what);
  };
  check("the driver, and every GPU", machine.driver);
  if (!machine.driver.works()) return list;
  check("NVML", machine.nvml);

  int pairs = 0;
  std::vector<const Link*> links;
  for (const Link& link : machine.links) {
    if (!scope.Uses(link.first) || !scope.Uses(link.second)) continue;
    ++pairs;
    if (link.p2p.claimed && scope.Reaches(link.path) && IsUnverified(link.p2p.trial))
      links.push_back(&link);
  }
  if (!links.empty())
    check(absl::StrCat("P2P for ", links.size(), " of ", pairs, " pairs"), links[0]->p2p.trial);
  for (size_t feature = 0; feature < kGpuFeatureCount; ++feature) {
    std::vector<int> gpus;
    for (int index = 0; index < std::ssize(machine.gpus); ++index) {
      const Gpu& gpu = machine.gpus[index];
      const bool matters = scope.Uses(index) && !scope.left_out[feature] &&
                           gpu.features[feature].claimed &&
                           (feature != kFabricHandles || gpu.in_fabric_clique);
      if (matters && IsUnverified(gpu.features[feature].trial)) gpus.push_back(index);
    }
    if (gpus.empty()) continue;
    check(absl::StrCat(kGpuFeatures[feature].name, " on GPU ", absl::StrJoin(gpus, ", ")),
          machine.gpus[gpus[0]].features[feature].trial);
  }
  if (scope.multicast && pairs > 0 && std::ranges::any_of(machine.gpus, &Gpu::multicast_claimed))
    check("multicast", machine.multicast);
  return list;
}

}  // namespace nccl_gate
