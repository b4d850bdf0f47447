#include "core/policy/policy.h"

#include "core/diagnosis/library_rules.h"
#include "core/policy/planner.h"

namespace nccl_gate {

Plan MakePlan(const Facts& facts, const UserSettings& user) {
  Planner planner(facts, user);
  const auto refuse = [&](Cause cause, const Outcome& outcome) {
    planner.plan.Add(Handling::kRefuse,
                     {cause, outcome.Describe(), std::string(Lookup(cause).remedy)});
  };
  if (facts.machine.driver.broken()) {
    refuse(Cause::kNoDriver, facts.machine.driver);
    return std::move(planner.plan);
  }
  if (facts.machine.nvml.broken()) refuse(Cause::kNvmlBroken, facts.machine.nvml);
  if (facts.library) JudgeLibrary(facts.machine, *facts.library, planner.plan);
  for (const auto rule :
       {PlanPools, PlanVmm, PlanHostMemory, PlanMulticast, PlanFabric, PlanIpc, PlanP2p,
        PlanPinning, PlanSharedMemory, PlanMemlock, PlanThreadStack, PlanInterfaces}) {
    rule(planner);
  }
  return std::move(planner.plan);
}

}  // namespace nccl_gate
