#include "cli/common/framework_report.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "absl/strings/str_cat.h"
#include "cli/common/program_command.h"

namespace nccl_gate::cli {

std::vector<NamedProgramPlan> PlanInstalledFrameworks(const Machine& machine) {
  std::vector<NamedProgramPlan> plans = {
      {"any", "any program", ProgramCommand({"python3"}).Plan(machine, Mode::kFix)}};
  const std::string size = absl::StrCat(std::max<size_t>(machine.gpus.size(), 2));
  for (const Framework framework : {Framework::kVllm, Framework::kSglang}) {
    if (!FindFramework(framework, "python3")) continue;
    const int index = static_cast<int>(framework);
    const char* entry = framework == Framework::kVllm ? "vllm.entrypoints.openai.api_server"
                                                      : "sglang.launch_server";
    ProgramPlan plan = ProgramCommand({"python3", "-m", entry, "--tensor-parallel-size", size})
                           .Plan(machine, Mode::kFix);
    std::erase_if(plan.changes, [&](const ProgramChange& change) {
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
