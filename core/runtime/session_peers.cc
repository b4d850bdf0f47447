// How a session's plan changes once it knows the job's other ranks.

#include <algorithm>

#include "core/base/log.h"
#include "core/policy/host_rules.h"
#include "core/repair/settings.h"
#include "core/report/failure.h"
#include "core/report/report_file.h"
#include "core/runtime/session.h"

namespace nccl_gate {

void Session::Concede(std::span<const Concession> concessions) {
  Extend(PlanConcessions(concessions, user_, report_.plan));
}

void Session::FollowHost(const std::vector<std::string>& gpus,
                         std::span<const Concession> concessions, bool has_nccl_begun) {
  if (const SharedFacts* wider = gpus_.Try(gpus)) {
    Facts facts = report_.facts;
    facts.machine = wider->machine;
    if (gpus_.HasOwnView(*wider)) report_.facts = facts;
    Extend(WidenPlan(facts, user_, report_.plan), has_nccl_begun);
  }
  Extend(PlanConcessions(concessions, user_, report_.plan), has_nccl_begun);
}

bool Session::HiddenGpusMayLackCuMem(int ranks) const {
  Facts facts = report_.facts;
  const auto visible = std::ssize(facts.machine.gpus);
  if (!report_.applied || ranks <= visible || facts.machine.host_gpus <= visible) return false;
  facts.machine = gpus_.LookAtHost();
  return std::ranges::any_of(WidenPlan(facts, user_, report_.plan).settings,
                             [](const auto& entry) { return IsReadBeforeRanksMeet(entry.first); });
}

void Session::NoteUntried(std::span<const std::string> gpus, bool speaks) {
  if (!is_supported_) return;
  if (!untried_) untried_.emplace();
  const std::vector<Unchecked> untried = gpus_.Untried(gpus);
  for (const Unchecked& entry : untried) {
    if (std::ranges::count(*untried_, entry) == 0) untried_->push_back(entry);
  }
  if (speaks) SayUntried(untried);
  const std::vector<Unchecked> before = report_.plan.unchecked;
  report_.plan.SetUnchecked(*untried_);
  if (report_.plan.unchecked != before) WriteReportFile(report_, /*is_update=*/true);
}

void Session::SayUntried(const std::vector<Unchecked>& untried) {
  if (!untried.empty() && !std::exchange(has_said_untried_, true)) Log(DescribeUntried(untried));
}

void Session::NoteHoldsAllRanks(bool holds) {
  if (!is_supported_ || cached_ == Cached::kAll ||
      std::exchange(report_.facts.process.holds_all_ranks, holds) == holds)
    return;
  if (const auto needless = NeedlessInOneProcess(report_.facts, user_, report_.plan)) {
    const Finding& finding = needless->finding;
    std::erase_if(report_.plan.findings,
                  [&](const auto& entry) { return entry.finding == finding; });
    report_.plan.settings.erase(needless->setting);
    may_be_too_late_.erase(needless->setting);
    if (report_.applied) ServeSettings(nccl_, {{needless->setting, ""}}).IgnoreError();
    const char* reason = "this process holds all ranks, so they keep P2P";
    Log("withdrawn: " + Finding{finding.cause, finding.evidence, reason}.Line());
  }
  Extend(WidenPlan(report_.facts, user_, report_.plan));
}

void Session::Extend(const Plan& more, bool has_nccl_begun) {
  for (const auto& [name, value] : more.settings) {
    report_.plan.settings[name] = value;
    if (report_.applied && IsReadBeforeRanksMeet(name) && (has_nccl_begun || HasNcclBegun()))
      may_be_too_late_.insert(name);
  }
  report_.plan.repairs.insert(more.repairs.begin(), more.repairs.end());
  for (const auto& [finding, handling] : more.findings) report_.plan.Add(handling, finding);
  Announce(more);
  if (more.findings.empty()) return;
  if (report_.applied) Apply(WayIn::kNcclCall, more);
  const std::string plan = FingerprintOf(report_.facts, user_, report_.plan, "").plan;
  if (std::exchange(fingerprint_.plan, plan) != plan)
    profiles_.Drop("the ranks have agreed on another plan");
  WriteReportFile(report_, /*is_update=*/true);
}

}  // namespace nccl_gate
