#include "core/report/failure.h"

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "core/base/log.h"
#include "core/base/text.h"
#include "core/causes/cause.h"
#include "core/policy/policy.h"
#include "core/probe/host.h"
#include "core/settings/nearest.h"
#include "core/settings/settings_reader.h"

namespace nccl_gate {
namespace {

// The catalogue speaks to those who do not have the gate yet.
std::string RemedyFor(const Report* report, Cause cause) {
  if (report == nullptr || report->mode != Mode::kReport) return std::string(cause->remedy);
  constexpr std::string_view kInstead = "set NCCL_GATE_MODE=fix";
  return absl::StrReplaceAll(cause->remedy, {{"run every rank under nccl-gate", kInstead},
                                             {"run under nccl-gate", kInstead}});
}

}  // namespace

std::optional<Finding> StandingProblem(const Report& report) {
  const bool is_repaired = report.applied && report.too_late.empty() && report.failures.empty();
  for (const auto& [finding, handling] : report.plan.findings) {
    if (handling == Handling::kRefuse || handling >= Handling::kWarn) return finding;
    if (!is_repaired)
      return Finding{finding.cause, finding.evidence, RemedyFor(&report, finding.cause)};
  }
  return std::nullopt;
}

std::optional<Finding> ProbableCause(const Report* report, std::string_view last_warning) {
  std::optional<Cause> cause = CauseOfWarning(last_warning);
  if (!cause && report != nullptr) {
    if (auto problem = StandingProblem(*report)) return problem;
    cause = LikelyCauseOfWarning(last_warning, report->facts.library.value_or(Library()).version);
  }
  if (!cause) return std::nullopt;
  // ncclGetUniqueId fails over a bad interface before anything has been probed.
  const Plan plan = report != nullptr
                        ? report->plan
                        : MakePlan({.process = ReadProcessFacts()}, ReadUserSettings(0));
  for (const auto& [finding, handling] : plan.findings) {
    if (finding.cause == *cause && handling == Handling::kRefuse) return finding;
  }
  return Finding{*cause, std::string((*cause)->summary), RemedyFor(report, *cause)};
}

std::vector<std::string> ExplainFailure(const Report* report, std::string_view last_warning,
                                        const std::optional<Finding>& job_problem) {
  last_warning = absl::StripAsciiWhitespace(last_warning);
  // Programs also ask for the text of errors that never happened, to fill a table.
  if (report == nullptr && last_warning.empty()) return {};
  const std::optional<Finding> cause =
      job_problem ? job_problem : ProbableCause(report, last_warning);
  std::vector<std::string> lines = {
      cause ? "an NCCL call failed; the probable cause is " + cause->Line()
            : "an NCCL call failed, and the gate knows no platform cause; look for an earlier "
              "error on another rank, or rerun with NCCL_DEBUG=INFO and give the log to "
              "`nccl-gate explain`"};
  if (!cause && report != nullptr && !report->plan.unchecked.empty()) {
    const auto& [what, reason] = report->plan.unchecked.front();
    lines.push_back(absl::StrCat(
        "it could not check ", what, " (", reason,
        "), so a repair may be missing; run `nccl-gate doctor` while the GPUs are idle"));
  }
  if (!last_warning.empty()) {
    lines.push_back(absl::StrCat("NCCL's last warning, which may be unrelated: ", last_warning));
  }
  return lines;
}

std::string ExplainWait(const Report& report, std::chrono::milliseconds waited, int ranks,
                        bool all_came) {
  const std::string start =
      absl::StrCat("creating a communicator has taken ",
                   std::chrono::duration<double>(waited).count(), " s so far; ");
  if (const std::optional<Finding> problem = StandingProblem(report)) {
    return absl::StrCat(start, "the probable cause is ", problem->Line());
  }
  if (all_came) {
    return start +
           "every rank has come, so check that they can reach each other (NCCL_SOCKET_IFNAME, "
           "firewall)";
  }
  return absl::StrCat(
      start, "it probably waits for ",
      ranks > 1 ? absl::StrCat("one of the other ", ranks - 1, " ranks") : "another rank",
      ": check that all have started, that none has failed, and that they can reach each other "
      "(NCCL_SOCKET_IFNAME, firewall)");
}

std::string DescribeUntried(const std::vector<Unchecked>& untried) {
  const auto what = [](std::string* list, const Unchecked& entry) { list->append(entry.what); };
  return absl::StrCat("unverified: the gate could not try ", absl::StrJoin(untried, "; ", what),
                      " (", untried[0].reason, "), so a repair may be missing");
}

void NameUnknownSkips(const UserSettings& user) {
  const std::vector<std::string> ids = SkipsIn(user).unknown_ids;
  if (ids.empty()) return;
  std::vector<std::string> known;
  for (const CatalogueEntry& entry : kCatalogue) known.emplace_back(entry.id);
  const std::optional<std::string> meant = Nearest(ids[0], known);
  Log(absl::StrCat("NCCL_GATE_SKIP: ignoring ", Quote(ids[0]), ids.size() > 1 ? " and others" : "",
                   meant ? "; did you mean " + *meant + "?"
                         : "; it takes the ids of causes, such as p2p-broken"));
}

}  // namespace nccl_gate
