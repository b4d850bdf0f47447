// What the rules share. Private to core/policy.
#pragma once

#include <algorithm>
#include <optional>
#include <string>

#include "core/policy/policy.h"

namespace nccl_gate {

struct Switch {
  const char* name;
  std::string value;
  const char* cost;
};

class Planner {
 public:
  Planner(const Facts& all_facts, const UserSettings& user_settings)
      : facts(all_facts), machine(all_facts.machine), user(user_settings) {}

  // Both are false when the version is not known.
  bool NcclFrom(int version) const { return facts.library && facts.library->version >= version; }
  bool NcclBefore(int version) const {
    return facts.library && facts.library->version != 0 && !NcclFrom(version);
  }

  // The value that NCCL will see, given the plan so far.
  int64_t Effective(const char* name, int64_t fallback) const;

  bool AnyGpu(auto holds) const {
    return std::any_of(machine.gpus.begin(), machine.gpus.end(), holds);
  }
  bool AllGpus(auto holds) const {
    return std::all_of(machine.gpus.begin(), machine.gpus.end(), holds);
  }
  // "on GPU 1 (NAME), cuMemCreate fails ...", for the first GPU on which the feature is broken.
  std::optional<std::string> Breakage(GpuFeature feature) const;
  // "GPU 1 (NAME) reports that it lacks WHAT", for the first GPU that does not claim the feature.
  std::optional<std::string> Denial(GpuFeature feature, const char* what) const;

  // `against_user`: the user asked for the very thing that is turned off.
  void TurnOff(Cause cause, const std::string& evidence, const Switch& change, bool against_user);

  bool UsesCuMem() const;
  bool UsesCuMemHost() const;

  const Facts& facts;
  const Machine& machine;
  const UserSettings& user;
  Plan plan;
};

// In the order in which they run: later rules depend on what earlier ones turn off.
void PlanPools(Planner& planner);
void PlanVmm(Planner& planner);
void PlanHostMemory(Planner& planner);
void PlanMulticast(Planner& planner);
void PlanFabric(Planner& planner);
void PlanIpc(Planner& planner);
void PlanP2p(Planner& planner);
void PlanPinning(Planner& planner);
void PlanSharedMemory(Planner& planner);
void PlanMemlock(Planner& planner);
void PlanThreadStack(Planner& planner);
void PlanInterfaces(Planner& planner);

}  // namespace nccl_gate
