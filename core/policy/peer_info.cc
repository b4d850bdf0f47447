#include "core/policy/peer_info.h"

#include "core/base/text.h"
#include "core/policy/agreement.h"
#include "core/policy/planner.h"
#include "nccl_gate/nccl_gate.h"

namespace nccl_gate {
namespace {

PeerInfo::Values EffectiveValues(const Facts& facts, const UserSettings& user, const Plan& plan) {
  const Planner planner(facts, user, plan);
  PeerInfo::Values values;
  for (const SettingEntry& entry : kNcclSettings) {
    if (entry.agreement == Agreement::kNone || planner.NcclBefore(entry.since)) continue;
    const auto planned = plan.settings.find(entry.name);
    const std::string value =
        planned != plan.settings.end() ? planned->second : user.Effective(entry.name);
    if (!value.empty()) values[entry.name] = value;
  }
  // Left to itself, NCCL decides these two by the machine.
  if (!facts.machine.gpus.empty()) {
    values["NCCL_CUMEM_ENABLE"] = planner.UsesCuMem() ? "1" : "0";
    values["NCCL_CUMEM_HOST_ENABLE"] = planner.UsesCuMemHost() ? "1" : "0";
  }
  if (plan.repairs.contains(Repair::kSharedMemory)) values[compared::kSpill] = "1";
  return values;
}

}  // namespace

PeerInfo PeerInfoFor(const Facts& facts, const UserSettings& user, const Plan& in_force, bool waits,
                     Leeway leeway) {
  PeerInfo info{.gate = NCCL_GATE_VERSION,
                .waits = waits,
                .leeway = leeway,
                .values = EffectiveValues(facts, user, in_force)};
  for (const Gpu& gpu : facts.machine.gpus) {
    info.in_clique |= gpu.in_fabric_clique;
    info.lacks_imex |= gpu.in_fabric_clique && gpu.features[kFabricHandles].trial.broken();
  }
  if (facts.library && facts.library->version != 0)
    info.values[compared::kRelease] = FormatNcclVersion(facts.library->version);
  info.values[compared::kDriver] = facts.machine.driver_release;
  for (const auto& [name, value] : info.values) {
    if (TurnsOff(name, value) && user.Find(name) != nullptr && !in_force.settings.contains(name))
      info.users_values[name] = value;
  }
  if (waits || leeway == Leeway::kAll) {
    UserSettings without_cumem = user;
    without_cumem.values["NCCL_CUMEM_ENABLE"] = {"0", "the roll call"};
    info.values_without_cumem =
        EffectiveValues(facts, without_cumem, MakePlan(facts, without_cumem));
  }
  return info;
}

}  // namespace nccl_gate
