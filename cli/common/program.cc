#include "cli/common/program.h"

#include <algorithm>
#include <cstdlib>
#include <nlohmann/json.hpp>

#include "absl/strings/str_cat.h"
#include "cli/common/installed_frameworks.h"
#include "core/base/json_shape.h"
#include "core/policy/framework_needs.h"
#include "core/policy/policy.h"
#include "core/settings/settings_reader.h"

namespace nccl_gate::cli {
namespace {

constexpr std::pair<std::string_view, bool Program::*> kProgramTraits[] = {
    {"tensor_parallel", &Program::is_tensor_parallel},
    {"pipeline_parallel", &Program::is_pipeline_parallel},
    {"spans_hosts", &Program::spans_hosts},
    {"starts_ranks", &Program::starts_its_ranks},
    {"loaded_torch", &Program::has_loaded_torch},
    {"graph_pool_bug", &Program::has_graph_pool_bug}};

// Returns what is wrong with the member, or nothing.
std::string_view ReadMember(std::string_view name, const nlohmann::json& value, Program& program) {
  if (name == "framework") {
    const auto* known = std::find(kFrameworkNames.begin(), kFrameworkNames.end(), value);
    if (known == kFrameworkNames.end()) return R"(must be "vllm" or "sglang")";
    program.framework = static_cast<Framework>(known - kFrameworkNames.begin());
    return {};
  }
  if (name == "gpus") {
    const auto is_index = [](const nlohmann::json& gpu) {
      return gpu.is_number_unsigned() && gpu <= INT32_MAX;
    };
    if (!value.is_array() || !std::all_of(value.begin(), value.end(), is_index)) {
      return "must be an array of GPU numbers";
    }
    value.get_to(program.gpus);
    return {};
  }
  for (const auto& [trait, member] : kProgramTraits) {
    if (name != trait) continue;
    if (!value.is_boolean()) return "must be true or false";
    program.*member = value.get<bool>();
    return {};
  }
  return "is not a known member";
}

}  // namespace

Program ProgramFromEnvironment() {
  Program program{.skipped = SkipsIn(ReadUserSettings(0)).causes};
  for (const char* name : kProgramVariables) {
    if (const char* value = std::getenv(name)) program.variables[name] = value;
  }
  return program;
}

ProgramPlan PlanAnyProgram(const Machine& machine, const std::string& command, Mode mode) {
  Program program = ProgramFromEnvironment();
  if (FindLack(machine, {}, need::kVirtualMemory)) program.jax = ExamineJax(command);
  return PlanProgram(machine, program, mode);
}

absl::StatusOr<Program> ProgramFromJson(const std::string& text) {
  const auto error = [](std::string_view what) {
    return absl::InvalidArgumentError(absl::StrCat("--program: ", what));
  };
  if (const absl::Status shape = CheckJsonShape(text); !shape.ok()) return error(shape.message());
  const nlohmann::json json = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!json.is_object()) return error(R"(expected a JSON object, such as {"framework": "vllm"})");
  Program program = ProgramFromEnvironment();
  for (const auto& [name, value] : json.items()) {
    const std::string_view problem = ReadMember(name, value, program);
    if (!problem.empty()) return error(absl::StrCat(Quote(name), " ", problem));
  }
  return program;
}

}  // namespace nccl_gate::cli
