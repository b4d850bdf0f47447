#include "cli/doctor/settings_advice.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "cli/doctor/setting_values.h"
#include "core/policy/policy.h"
#include "core/settings/choice_list.h"
#include "core/settings/conf_file.h"

namespace nccl_gate {
namespace {

std::string Remark(const std::string& name, const UserSetting& setting, const std::string& text) {
  return absl::StrCat(Printable(name + "=" + setting.value), " (", setting.source, "): ", text);
}

// A switch is called needless only where a trial has passed: unknown is not enough.
bool IsProven(const Feature& feature) { return feature.claimed && feature.trial.works(); }

bool WorksOnAll(const Machine& machine, GpuFeature feature) {
  const auto works = [&](const Gpu& gpu) { return IsProven(gpu.features[feature]); };
  return !machine.gpus.empty() && std::ranges::all_of(machine.gpus, works);
}

bool P2pWorks(const Machine& machine) {
  const auto is_doubtful = [](const Feature& p2p) { return p2p.claimed && !p2p.trial.works(); };
  return std::ranges::any_of(machine.links, IsProven, &Link::p2p) &&
         std::ranges::none_of(machine.links, is_doubtful, &Link::p2p);
}

bool Found(const Plan& plan, Cause cause) {
  return std::ranges::any_of(
      plan.findings, [&](const PlannedFinding& planned) { return planned.finding.cause == cause; });
}

// By itself NCCL uses LL128 only on paths that keep a store of 128 bytes whole.
bool ForcesLl128OverPcie(const UserSettings& settings, const Machine& machine) {
  const UserSetting* protocols = settings.Find("NCCL_PROTO");
  return protocols != nullptr && EnablesChoice(protocols->value, "LL128") &&
         std::ranges::any_of(machine.links, [](const Link& link) {
           return link.path != Path::kNvl && link.path != Path::kUnknown;
         });
}

struct CostlySwitch {
  const char* name;
  bool is_set;
  bool is_needless;
  const char* cost;
};

std::vector<CostlySwitch> CostlySwitches(const UserSettings& settings, const Machine& machine,
                                         const Plan& plan) {
  const bool cumem_off = settings.Integer("NCCL_CUMEM_ENABLE") == 0;
  const bool cumem_works = WorksOnAll(machine, kVmm) && WorksOnAll(machine, kFdHandles) &&
                           !Found(plan, Cause("vmm-broken"));
  const bool p2p_works = P2pWorks(machine) && !Found(plan, Cause("p2p-broken")) &&
                         !Found(plan, Cause("ipc-broken")) &&
                         ((cumem_works && !cumem_off) || WorksOnAll(machine, kLegacyIpc));
  const UserSetting* level = settings.Find("NCCL_P2P_LEVEL");
  const bool level_is_local = level != nullptr && (level->value == "LOC" || level->value == "0");
  const char* p2p_cost = "sends GPU-to-GPU traffic through the host";
  return {
      {"NCCL_P2P_DISABLE", settings.Integer("NCCL_P2P_DISABLE") == 1, p2p_works, p2p_cost},
      {"NCCL_P2P_LEVEL", level_is_local, p2p_works, p2p_cost},
      {"NCCL_SHM_DISABLE", settings.Integer("NCCL_SHM_DISABLE") == 1,
       WorksOnAll(machine, kPinnedShm) && machine.shm.exists &&
           !Found(plan, Cause("shm-unpinnable")),
       "sends traffic between GPUs without P2P through the network stack"},
      {"NCCL_CUMEM_ENABLE", cumem_off, cumem_works,
       "turns off symmetric memory and connects every algorithm at init"},
      {"NCCL_CUMEM_HOST_ENABLE", settings.Integer("NCCL_CUMEM_HOST_ENABLE") == 0,
       cumem_works && WorksOnAll(machine, kHostMemory) && !Found(plan, Cause("cumem-host-broken")),
       "moves host buffers to /dev/shm"},
      {"NCCL_NVLS_ENABLE", settings.Integer("NCCL_NVLS_ENABLE") == 0,
       machine.multicast.works() && cumem_works && !Found(plan, Cause("multicast-broken")),
       "turns off reduction in the NVSwitch"},
  };
}

}  // namespace

std::vector<std::string> SettingsAdvice(const UserSettings& settings, const Facts& facts,
                                        const Plan& plan) {
  std::vector<std::string> advice = settings.file_problems;
  const int nccl_version = facts.library ? facts.library->version : 0;
  for (const auto& [name, setting] : settings.values) {
    if (const auto mistake = SettingMistake(settings, name, nccl_version)) {
      advice.push_back(Remark(name, setting, *mistake));
    }
  }
  for (const CostlySwitch& costly : CostlySwitches(settings, facts.machine, plan)) {
    if (!costly.is_set || !costly.is_needless || plan.settings.contains(costly.name) ||
        SettingMistake(settings, costly.name, nccl_version)) {
      continue;
    }
    advice.push_back(
        Remark(costly.name, *settings.Find(costly.name),
               absl::StrCat("it ", costly.cost,
                            ", and the trials show that this machine does not need it")));
  }
  if (ForcesLl128OverPcie(settings, facts.machine)) {
    advice.push_back(Remark("NCCL_PROTO", *settings.Find("NCCL_PROTO"),
                            "it turns LL128 on, which over PCIe can give wrong data; unset it, or "
                            "exclude LL128"));
  }
  for (const Finding& risk : FindRisks(facts, settings)) {
    if (!plan.skipped.contains(risk.cause)) advice.push_back(risk.Line());
  }
  return advice;
}

}  // namespace nccl_gate
