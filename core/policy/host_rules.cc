#include "core/policy/host_rules.h"

#include <algorithm>

namespace nccl_gate {
namespace {

bool BlamesIpc(const Plan& plan) {
  return std::ranges::any_of(plan.findings, [](const PlannedFinding& entry) {
    return entry.finding.cause == Cause("ipc-broken");
  });
}

}  // namespace

bool DependsOnPeers(const Machine& machine, const ProbeScope& scope) {
  return machine.driver.works() &&
         (machine.host_gpus > std::ssize(machine.gpus) || !ListUntried(machine, scope).empty());
}

std::optional<uint64_t> FindGpus(const Machine& machine, std::span<const std::string> uuids) {
  std::vector<int> indices;
  for (const std::string& uuid : uuids) {
    const auto found = std::ranges::find(machine.gpus, uuid, &Gpu::uuid);
    if (found == machine.gpus.end()) return std::nullopt;
    indices.push_back(static_cast<int>(found - machine.gpus.begin()));
  }
  return GpuMask(indices);
}

Plan WidenPlan(const Facts& facts, UserSettings user, const Plan& in_force) {
  for (const auto& [name, value] : in_force.settings)
    user.values[name] = {value, "the plan for this process's own GPUs"};
  Plan more = MakePlan(facts, user);
  for (const Repair repair : in_force.repairs) more.repairs.erase(repair);
  // The evidence may be the same under another GPU's number.
  std::erase_if(more.findings, [&](const PlannedFinding& entry) {
    return std::ranges::any_of(in_force.findings, [&](const PlannedFinding& known) {
      return known.finding.cause == entry.finding.cause &&
             known.finding.action == entry.finding.action;
    });
  });
  return more;
}

bool IsReadBeforeRanksMeet(std::string_view setting) { return setting.starts_with("NCCL_CUMEM_"); }

bool DisablesP2pOnlyForImports(Facts facts, const UserSettings& user, const Plan& in_force) {
  facts.process.holds_all_ranks = true;
  return BlamesIpc(in_force) && !BlamesIpc(MakePlan(facts, user));
}

}  // namespace nccl_gate
