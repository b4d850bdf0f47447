// Rules for what a rank learns only at an init: which of this host's GPUs the job uses.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "core/policy/policy.h"

namespace nccl_gate {

// Whether other ranks' GPUs could change the plan that these facts give, or what it leaves untried.
bool DependsOnPeers(const Machine& machine, const ProbeScope& scope);

// One bit for each of these GPUs. Nothing if the machine does not show them all.
std::optional<uint64_t> FindGpus(const Machine& machine, std::span<const std::string> uuids);

// What these facts call for beyond the plan in force. It only turns more off.
Plan WidenPlan(const Facts& facts, UserSettings user, const Plan& in_force);

// NCCL reads these before its ranks meet, and the gate's other switches afterwards.
bool IsReadBeforeRanksMeet(std::string_view setting);

// What is to be taken back of a plan.
struct Withdrawal {
  Finding finding;
  std::string setting;
};
// Ranks that are all in one process import nothing, so a plan that was made for several processes
// may have turned P2P off for no reason.
std::optional<Withdrawal> NeedlessInOneProcess(const Facts& facts, const UserSettings& user,
                                               const Plan& in_force);

}  // namespace nccl_gate
