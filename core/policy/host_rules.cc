#include "core/policy/host_rules.h"

#include <algorithm>

namespace nccl_gate {
namespace {

const Finding* FindIpcBroken(const Plan& plan) {
  for (const auto& [finding, handling] : plan.findings) {
    if (finding.cause == Cause("ipc-broken")) return &finding;
  }
  return nullptr;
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

std::optional<Withdrawal> NeedlessInOneProcess(const Facts& facts, const UserSettings& user,
                                               const Plan& in_force) {
  const Finding* finding = FindIpcBroken(in_force);
  if (finding == nullptr || FindIpcBroken(MakePlan(facts, user)) != nullptr) return std::nullopt;
  return Withdrawal{*finding, "NCCL_P2P_DISABLE"};
}

}  // namespace nccl_gate
