#include "cli/common/framework_report.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "absl/strings/str_cat.h"
#include "cli/common/installed_frameworks.h"
#include "cli/common/program.h"

namespace nccl_gate::cli {

std::vector<NamedProgramPlan> PlanInstalledFrameworks(const Machine& machine) {
  std::vector<NamedProgramPlan> plans = {
      {"any", "any program", PlanAnyProgram(machine, "python3", Mode::kFix)}};
  Program server = ProgramFromEnvironment();
  server.is_tensor_parallel = server.is_pipeline_parallel = true;
  for (const Framework framework : {Framework::kVllm, Framework::kSglang}) {
    const std::optional<InstalledFramework> installed = FindFramework(framework);
    if (!installed) continue;
    const int index = static_cast<int>(framework);
    server.framework = framework;
    ProgramPlan plan = PlanProgram(machine, server, Mode::kFix);
    std::erase_if(plan.changes, [&](const ProgramChange& change) {
      if (change.turns_off != nullptr) return !installed->Takes(*change.turns_off);
      return std::ranges::count(plans.front().plan.changes, change.finding,
                                &ProgramChange::finding) != 0;
    });
    plans.push_back({kFrameworkNames[index], kFrameworkTitles[index], std::move(plan)});
  }
  if (plans.front().plan.changes.empty()) plans.erase(plans.begin());
  return plans;
}

std::string FrameworksToText(const std::vector<NamedProgramPlan>& plans) {
  std::string text;
  for (const NamedProgramPlan& named : plans) {
    if (named.plan.changes.empty()) continue;
    absl::StrAppend(&text, "for ", named.title, ":\n");
    for (const ProgramChange& change : named.plan.changes) {
      absl::StrAppend(&text, "  ", change.Line(), "\n");
    }
    text += '\n';
  }
  return text;
}

nlohmann::ordered_json FrameworksToJson(const std::vector<NamedProgramPlan>& plans) {
  nlohmann::ordered_json json = nlohmann::ordered_json::object();
  for (const NamedProgramPlan& named : plans) json[named.name] = ProgramPlanToJson(named.plan);
  return json;
}

nlohmann::ordered_json ProgramPlanToJson(const ProgramPlan& plan) {
  nlohmann::ordered_json changes = nlohmann::ordered_json::array();
  for (const ProgramChange& change : plan.changes) {
    changes.push_back({{"cause", change.finding.cause->id},
                       {"line", change.Line()},
                       {"action", kProgramActionNames[static_cast<int>(change.action)]},
                       {"must_agree", change.must_agree},
                       {"variables", change.variables}});
    if (const FrameworkSwitch* path = change.turns_off) {
      changes.back()["switch"] = {{"kind", kSwitchKindNames[static_cast<int>(path->kind)]},
                                  {"name", path->name},
                                  {"off", path->is_negative()},
                                  {"on_by_default", path->on_by_default}};
    }
  }
  return {{"changes", changes}, {"ranks_try_ipc", plan.ranks_try_ipc}};
}

}  // namespace nccl_gate::cli
