#include "core/policy/policy.h"

#include "core/policy/planner.h"

namespace nccl_gate {

Plan MakePlan(const Facts& facts, const UserSettings& user) {
  Planner planner(facts, user);
  planner.plan.skipped = SkipsIn(user).causes;
  planner.plan.SetUnchecked(ListUntried(facts.machine, {}));
  const auto refuse = [&](Cause cause, const Outcome& outcome) {
    planner.plan.Add(Handling::kRefuse, WithRemedy(cause, outcome.Describe()));
  };
  if (facts.machine.driver.broken()) {
    refuse(CauseOfDriverFailure(facts.machine.driver), facts.machine.driver);
    return std::move(planner.plan);
  }
  if (facts.machine.nvml.broken()) refuse(Cause("nvml-broken"), facts.machine.nvml);
  if (facts.machine.nvml.works() && facts.machine.hidden_nvml.broken() &&
      !planner.NcclFrom(nccl::since::kToleratesHiddenGpus)) {
    planner.plan.Add(
        Handling::kRefuse,
        {Cause("nvml-broken"),
         "for a GPU that the job cannot see, " + facts.machine.hidden_nvml.Describe(),
         "repair or remove that GPU, or use NCCL 2.32 or later, which passes over it"});
  }
  if (facts.library) JudgeLibrary(facts.machine, *facts.library, planner.plan);
  for (const auto rule : {PlanMemory, PlanLinks, PlanSharedMemory, PlanProcess, PlanSetup}) {
    rule(planner);
  }
  return std::move(planner.plan);
}

}  // namespace nccl_gate
