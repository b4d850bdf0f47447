#include "core/policy/plan.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace nccl_gate {

const char* SeverityOf(Handling handling) {
  return handling == Handling::kRefuse   ? "fatal"
         : handling <= Handling::kRepair ? "repaired"
                                         : "warning";
}

void Plan::Add(Handling handling, Finding finding) {
  if (skipped.contains(finding.cause)) return;
  const auto less_serious =
      std::ranges::upper_bound(findings, handling, {}, &PlannedFinding::handling);
  findings.insert(less_serious, {std::move(finding), handling});
}

void Plan::SetUnchecked(std::vector<Unchecked> untried) {
  unchecked = std::move(untried);
  const auto id = [](std::string* ids, Cause cause) { absl::StrAppend(ids, cause->id); };
  if (!skipped.empty())
    unchecked.push_back({absl::StrJoin(skipped, "; ", id), "NCCL_GATE_SKIP names it"});
}

Verdict Plan::verdict() const {
  if (!findings.empty() && findings.front().handling == Handling::kRefuse) {
    return Verdict::kUnworkable;
  }
  return settings.empty() && repairs.empty() ? Verdict::kHealthy : Verdict::kRepaired;
}

bool Plan::StrictRefuses(bool spans_hosts) const {
  return std::ranges::any_of(findings, [&](const PlannedFinding& entry) {
    return entry.handling != Handling::kRepair &&
           (spans_hosts || entry.handling != Handling::kWarnAcrossHosts);
  });
}

bool Plan::PassesCheck(bool is_strict, bool must_be_verified, bool spans_hosts) const {
  return verdict() != Verdict::kUnworkable && (!must_be_verified || is_verified()) &&
         !((is_strict || must_be_verified) && StrictRefuses(spans_hosts));
}

}  // namespace nccl_gate
