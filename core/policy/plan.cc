#include "core/policy/plan.h"

#include <algorithm>

namespace nccl_gate {

void Plan::Add(Handling handling, Finding finding) {
  const auto less_serious =
      std::find_if(findings.begin(), findings.end(),
                   [&](const PlannedFinding& other) { return other.handling > handling; });
  findings.insert(less_serious, {std::move(finding), handling});
}

Verdict Plan::verdict() const {
  if (!findings.empty() && findings.front().handling == Handling::kRefuse) {
    return Verdict::kUnworkable;
  }
  return settings.empty() && repairs.empty() ? Verdict::kHealthy : Verdict::kRepaired;
}

bool Plan::StrictRefuses() const {
  return std::any_of(findings.begin(), findings.end(), [](const PlannedFinding& entry) {
    return entry.handling != Handling::kRepair;
  });
}

}  // namespace nccl_gate
