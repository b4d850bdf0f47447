#pragma once

#include "core/policy/plan.h"
#include "core/probe/scope.h"
#include "core/settings/user_settings.h"

namespace nccl_gate {

// Decides what to change. Pure: ranks with the same facts and settings get the same plan.
// With no library in the facts, it plans for an NCCL that has no fallback of its own.
Plan MakePlan(const Facts& facts, const UserSettings& user);

// What is worth probing for that NCCL under these settings. Version 0 means any.
ProbeScope ScopeOfNccl(const UserSettings& user, int nccl_version, bool amd_cpu);

// The same for a whole program, which may use the GPU's memory features itself.
ProbeScope ScopeOf(const UserSettings& user, bool crosses_host_bridges_by_default);

// What a job in this scope relies on, and no trial has verified.
std::vector<Unchecked> ListUntried(const Machine& machine, const ProbeScope& scope);

struct Skips {
  std::set<Cause> causes;
  std::vector<std::string> unknown_ids;
};
// The causes that NCCL_GATE_SKIP leaves alone.
Skips SkipsIn(const UserSettings& user);

// Those that Facts may hold: they bear on a plan, and name no host or file.
std::vector<NamedValue> AnonymousSettings(const UserSettings& user);

// Adds `library-unfit` and `driver-too-old`, each naming the package to install.
void JudgeLibrary(const Machine& machine, const Library& library, Plan& plan);

// For a driver that is broken.
Cause CauseOfDriverFailure(const Outcome& driver);

// What fails some jobs and not others, or only slows them. `doctor` advises on these; an init says
// nothing, since strict mode would fail a job that works.
std::vector<Finding> FindRisks(const Facts& facts, const UserSettings& user);

}  // namespace nccl_gate
