// What the rules share. Private to core/policy.
#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <utility>

#include "core/policy/policy.h"
#include "core/settings/table.h"

namespace nccl_gate {

struct Switch {
  Setting setting;
  std::string value;
  const char* cost;
};

class Planner {
 public:
  Planner(const Facts& all_facts, const UserSettings& user_settings, Plan so_far = {})
      : facts(all_facts),
        machine(all_facts.machine),
        user(user_settings),
        plan(std::move(so_far)) {}

  // Both are false when the version is not known.
  bool NcclFrom(int version) const { return facts.library && facts.library->version >= version; }
  bool NcclBefore(int version) const {
    return facts.library && facts.library->version != 0 && !NcclFrom(version);
  }

  // The value that NCCL will see, given the plan so far.
  int64_t Effective(Setting setting) const;

  bool AnyGpu(auto holds) const { return std::ranges::any_of(machine.gpus, holds); }
  bool AllGpus(auto holds) const { return std::ranges::all_of(machine.gpus, holds); }
  bool AnyLink(auto holds) const { return std::ranges::any_of(machine.links, holds); }
  // "on GPU 1 (NAME), cuMemCreate fails ...", for the first GPU on which the feature is broken.
  std::optional<std::string> Breakage(GpuFeature feature) const;
  // The same for the two features that NCCL's cuMem allocations need.
  std::optional<std::string> CuMemBreakage() const {
    return Breakage(kVmm) ? Breakage(kVmm) : Breakage(kFdHandles);
  }
  // "GPU 1 (NAME) reports that it lacks WHAT", for the first GPU that does not claim the feature.
  std::optional<std::string> Denial(GpuFeature feature, const char* what) const;

  // `against_user`: the user asked for the very thing that is turned off.
  void TurnOff(Cause cause, const std::string& evidence, const Switch& change, bool against_user);

  // Plans the repair, unless NCCL_GATE_SKIP names the finding's cause.
  void AddRepair(Repair repair, Finding finding);

  bool UsesCuMem() const;
  bool UsesCuMemHost() const;

  const Facts& facts;
  const Machine& machine;
  const UserSettings& user;
  Plan plan;
  uint64_t tuned_buffer_bytes = 0;  // What a profile adds for each rank and communicator.
};

// Each runs the rules of one file. Later rules depend on what earlier ones turn off.
void PlanMemory(Planner& planner);
void PlanLinks(Planner& planner);
void PlanSharedMemory(Planner& planner);
void PlanSpilling(Planner& planner);  // The rule among those that depends on the buffers' size.
void PlanProcess(Planner& planner);
void PlanSetup(Planner& planner);

// The farthest path on which NCCL uses P2P for its own transport.
struct Reach {
  std::optional<Path> farthest;  // Absent: none at all.
  bool chosen_by_user = false;
};
Reach ReachOfP2p(const Planner& planner);
// Whether a registered window would map every peer that the driver offers.
bool WindowsMapEveryPeer(const Planner& planner);

}  // namespace nccl_gate
