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

void ListUnchecked(Planner& planner) {
  std::vector<Unchecked>& list = planner.plan.unchecked;
  // Things that went unchecked for the same reason share an entry.
  const auto add = [&](const std::string& what, const std::string& reason) {
    const auto same = std::ranges::find(list, reason, &Unchecked::reason);
    if (same == list.end()) {
      list.push_back({what, reason});
    } else {
      absl::StrAppend(&same->what, "; ", what);
    }
  };
  const auto check = [&](const std::string& what, const Outcome& outcome) {
    if (IsUnverified(outcome))
      add(what, outcome == Outcome() ? "it was not tried" : outcome.Describe());
  };
  const Machine& machine = planner.machine;
  for (const Cause cause : planner.plan.skipped)
    add(std::string(cause->id), "NCCL_GATE_SKIP names it");
  if (!machine.driver.works()) return check("the driver, and every GPU", machine.driver);
  check("NVML", machine.nvml);
  for (size_t feature = 0; feature < kGpuFeatureCount; ++feature) {
    std::vector<size_t> gpus;
    for (size_t index = 0; index < machine.gpus.size(); ++index) {
      const Gpu& gpu = machine.gpus[index];
      const bool matters =
          gpu.features[feature].claimed && (feature != kFabricHandles || gpu.in_fabric_clique);
      if (matters && IsUnverified(gpu.features[feature].trial)) gpus.push_back(index);
    }
    if (gpus.empty()) continue;
    check(absl::StrCat(kGpuFeatures[feature].name, " on GPU ", absl::StrJoin(gpus, ", ")),
          machine.gpus[gpus[0]].features[feature].trial);
  }
  const auto is_unverified = [](const Link& link) {
    return link.p2p.claimed && IsUnverified(link.p2p.trial);
  };
  if (const auto link = std::ranges::find_if(machine.links, is_unverified);
      link != machine.links.end()) {
    check(absl::StrCat("P2P for ", std::count_if(link, machine.links.end(), is_unverified), " of ",
                       machine.links.size(), " pairs"),
          link->p2p.trial);
  }
  if (planner.AnyGpu(&Gpu::multicast_claimed)) check("multicast", machine.multicast);
}

}  // namespace nccl_gate
