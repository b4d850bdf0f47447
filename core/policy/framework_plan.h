// The plan for what a program does with its GPUs and /dev/shm apart from NCCL.
#pragma once

#include <array>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "core/facts/facts.h"
#include "core/policy/framework_switches.h"
#include "core/policy/plan.h"
#include "core/probe/scope.h"
#include "core/settings/user_settings.h"
#include "core/settings/variables.h"

namespace nccl_gate {

// What the installed JAX does on a GPU without VMM.
enum class JaxWithoutVmm { kNoProblem, kNeedsFlag, kCannotStart };
inline constexpr const char* kJaxFlagAgainstVmm = "xla_gpu_experimental_vmm_disabled";

// The variables that the rules go by.
inline constexpr std::array kProgramVariables = {"PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF",
                                                 "TORCH_SYMM_MEM_DISABLE_MULTICAST",
                                                 "VLLM_MQ_MAX_CHUNK_BYTES_MB", "XLA_FLAGS"};

struct Program {
  std::optional<Framework> framework;  // Absent: any other program.
  std::vector<int> gpus;               // Those that it uses. Empty: all, or not known.
  bool is_tensor_parallel = false;
  bool is_pipeline_parallel = false;
  bool spans_hosts = false;       // And each host has a front end of its own.
  bool starts_its_ranks = false;  // So that one answer reaches them all.
  bool has_loaded_torch = false;  // Which has then chosen its allocator, also for a fork.
  bool has_graph_pool_bug = false;
  JaxWithoutVmm jax = JaxWithoutVmm::kNoProblem;
  std::map<std::string, std::string> variables;  // Those of kProgramVariables that are set.
  std::set<Cause> skipped;                       // By NCCL_GATE_SKIP.
};

enum class ProgramAction { kApply, kSay, kRefuse };
inline constexpr std::array kProgramActionNames = {"apply", "say", "refuse"};

struct ProgramChange {
  Finding finding;
  bool is_warning = false;
  bool must_agree = false;  // Ranks that differ in it wait for each other for ever.
  ProgramAction action = ProgramAction::kSay;
  // If there is one, the change holds only where the program has this path, and has it on.
  const FrameworkSwitch* turns_off = nullptr;
  std::map<std::string, std::string> variables;

  std::string Line() const { return (is_warning ? "warning: " : "") + finding.Line(); }
};

struct ProgramPlan {
  std::vector<ProgramChange> changes;
  // The probe has left IPC untried, as it does on a full or exclusive GPU. The ranks have
  // contexts there in any case, so they should try it before their custom all-reduce does.
  bool ranks_try_ipc = false;
};

// What is worth probing for it. Its own paths heed none of the settings that narrow NCCL's probe.
ProbeScope ScopeOfProgram(const Program& program, const UserSettings& user);

// Pure, as MakePlan is.
ProgramPlan PlanProgram(const Machine& machine, const Program& program, Mode mode);

// "--disable-custom-all-reduce", "VLLM_USE_NCCL_SYMM_MEM=0", or the flag that turns a path on.
std::string SpellingOf(const FrameworkSwitch& path);

}  // namespace nccl_gate
