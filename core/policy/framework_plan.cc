#include "core/policy/framework_plan.h"

#include <algorithm>
#include <bit>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "core/policy/framework_needs.h"
#include "core/policy/policy.h"

namespace nccl_gate {
namespace {

struct Edit {
  const char* verb;  // One that takes a plain -s.
  std::string object;
  std::string consequence;
  bool must_agree = false;
  bool is_in_reach = true;
  bool is_against_user = false;
};

class ProgramPlanner {
 public:
  ProgramPlanner(const Machine& machine, const Program& program, Mode mode)
      : machine_(machine), program_(program), mode_(mode) {}

  ProgramPlan Make() && {
    PlanAllocator("expandable_segments:True", need::kVirtualMemory);
    PlanAllocator("backend:cudaMallocAsync", need::kMemoryPools);
    PlanJax();
    for (const FrameworkSwitch& path : kFrameworkSwitches) {
      if (path.framework == program_.framework) PlanSwitch(path);
    }
    if (program_.framework && program_.is_tensor_parallel) {
      PlanTorchMulticast();
      PlanQueues(*program_.framework);
      plan_.ranks_try_ipc =
          mode_ != Mode::kReport && program_.starts_its_ranks && !program_.spans_hosts &&
          !program_.skipped.contains(Cause("ipc-broken")) && IsIpcUntried(machine_, program_.gpus);
    }
    std::erase_if(plan_.changes, [&](const ProgramChange& change) {
      return program_.skipped.contains(change.finding.cause);
    });
    return std::move(plan_);
  }

 private:
  std::optional<Lack> Lacks(unsigned needs) const {
    for (const Cause cause : program_.skipped) needs &= ~NeedsConcerning(cause);
    return FindLack(machine_, program_.gpus, needs);
  }

  std::string ValueOf(const char* name) const {
    const auto found = variables_.find(name);
    return found == variables_.end() ? "" : found->second;
  }

  // The wording tells the reader whether the gate has made the change or has left it to them.
  ProgramChange& Add(const Lack& lack, const Edit& edit) {
    const std::string order = absl::StrCat(edit.verb, " ", edit.object);
    ProgramChange change{
        .finding = {lack.cause, lack.evidence}, .is_warning = true, .must_agree = edit.must_agree};
    std::string& text = change.finding.action;
    if (edit.must_agree && program_.spans_hosts) {
      text = absl::StrCat("you need to ", order, " on every host");
    } else if (mode_ == Mode::kStrict && edit.is_against_user) {
      text = absl::StrCat("you need to ", order);
      change.action = ProgramAction::kRefuse;
    } else if (!edit.is_in_reach) {
      text = absl::StrCat("you need to ", order, " yourself");
    } else if (mode_ == Mode::kReport) {
      text = absl::StrCat("the gate would ", order, " (not done: the mode is report)");
      change.is_warning = edit.is_against_user;
    } else {
      text = absl::StrCat("the gate ", edit.verb, "s ", edit.object, ": ", edit.consequence);
      change.action = ProgramAction::kApply;
      change.is_warning = edit.is_against_user;
    }
    return plan_.changes.emplace_back(std::move(change));
  }

  void Warn(Finding finding) {
    plan_.changes.push_back({.finding = std::move(finding), .is_warning = true});
  }

  void PlanAllocator(const char* option, unsigned needs) {
    const std::optional<Lack> lack = Lacks(needs);
    if (!lack) return;
    std::map<std::string, std::string> edited;
    std::vector<std::string_view> names;
    for (const char* name : {"PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF"}) {
      if (const std::optional<std::string> rest = WithoutAllocatorOption(ValueOf(name), option)) {
        edited[name] = variables_[name] = *rest;
        names.emplace_back(name);
      }
    }
    if (edited.empty()) return;
    std::string object = absl::StrCat(option, " from ", absl::StrJoin(names, " and "));
    if (needs == need::kMemoryPools && program_.has_loaded_torch &&
        program_.framework == Framework::kVllm) {
      edited["VLLM_WORKER_MULTIPROC_METHOD"] = "spawn";
      object += ", with workers spawned rather than forked";
    }
    Add({Cause("allocator-unsupported"), lack->evidence},
        {"drop", object, "PyTorch's plain allocator may fragment more"})
        .variables = std::move(edited);
  }

  void PlanJax() {
    const std::string flags = ValueOf("XLA_FLAGS");
    const std::optional<Lack> lack = Lacks(need::kVirtualMemory);
    if (!lack || absl::StrContains(flags, kJaxFlagAgainstVmm)) return;
    // Any other value of XLA_FLAGS names a file of flags.
    const size_t start = flags.find_first_not_of(" \t\n");
    const bool holds_flags = start == std::string::npos || flags[start] == '-';
    if (program_.jax == JaxWithoutVmm::kNeedsFlag) {
      const std::string flag = absl::StrCat("--", kJaxFlagAgainstVmm, "=true");
      Add({Cause("allocator-unsupported"), lack->evidence},
          {.verb = "add",
           .object = flag + " to XLA_FLAGS",
           .consequence = "JAX allocates without VMM",
           .is_in_reach = holds_flags})
          .variables = {{"XLA_FLAGS", absl::StrCat(flags, flags.empty() ? "" : " ", flag)}};
    } else if (program_.jax == JaxWithoutVmm::kCannotStart) {
      Warn({Cause("allocator-unsupported"), lack->evidence,
            "the installed JAX cannot use a GPU without VMM, and has no switch for that: to use "
            "JAX here, you need to upgrade it to 0.12.1 or later"});
    }
  }

  void PlanSwitch(const FrameworkSwitch& path) {
    std::optional<Lack> lack;
    const bool has_group =
        path.is_between_stages ? program_.is_pipeline_parallel : program_.is_tensor_parallel;
    if (path.is_allocator || has_group) lack = Lacks(path.needs);
    if (!lack && program_.has_graph_pool_bug && path.name == "VLLM_USE_NCCL_SYMM_MEM") {
      const Cause cause("vllm-symm-mem-graph");
      lack = Lack{cause, absl::StrCat(cause->summary, ", which later releases can")};
    }
    if (!lack) return;
    Edit edit{.verb = "set",
              .object = SpellingOf(path),
              .consequence = "a slower path does this work",
              // Every host has the same vLLM, and so the same bug.
              .must_agree = !path.is_allocator && lack->cause != Cause("vllm-symm-mem-graph"),
              .is_against_user = path.is_allocator};
    if (path.kind == SwitchKind::kArgument) edit.verb = path.is_negative() ? "add" : "drop";
    if (path.kind == SwitchKind::kCompilerPass) edit.verb = "add";
    if (path.is_allocator) {
      lack->cause = Cause("allocator-unsupported");
      edit.consequence = "the server runs, but cannot give up its GPU memory to sleep";
    }
    ProgramChange& change = Add(*lack, edit);
    change.turns_off = &path;
    if (path.kind == SwitchKind::kVariable) change.variables.emplace(path.name, path.off_value);
  }

  // Custom all-reduces that allocate PyTorch's symmetric memory ask for multicast along with it.
  void PlanTorchMulticast() {
    constexpr const char* kName = "TORCH_SYMM_MEM_DISABLE_MULTICAST";
    const std::optional<Lack> lack = Lacks(need::kMulticast);
    if (!lack || ValueOf(kName) == "1") return;
    Add(*lack, {"set", absl::StrCat(kName, "=1"), "symmetric memory does without multicast",
                /*must_agree=*/true})
        .variables = {{kName, "1"}};
  }

  uint64_t QueueBytes(Framework framework) const {
    if (framework != Framework::kVllm) return kGroupQueueBytes;
    uint32_t slot_mib = 0;
    if (!absl::SimpleAtoi(ValueOf("VLLM_MQ_MAX_CHUNK_BYTES_MB"), &slot_mib)) return kVllmQueueBytes;
    return kGroupQueueBytes + kVllmQueueSlots * (slot_mib * kMiB + kVllmAnswerSlotBytes);
  }

  void PlanQueues(Framework framework) {
    const SharedMemory& shm = machine_.shm;
    const char* title = kFrameworkTitles[static_cast<int>(framework)];
    const uint64_t need = QueueBytes(framework);
    const uint64_t room = shm.exists && shm.writable ? shm.available.value_or(UINT64_MAX) : 0;
    const std::string evidence =
        absl::StrCat("/dev/shm has ", FormatBytes(room), " free and ", title,
                     "'s own queues can grow to ", FormatBytes(need));
    if (room < need) {
      const uint64_t in_use = shm.size.value_or(0) - std::min(room, shm.size.value_or(0));
      const uint64_t mib = std::bit_ceil((need + in_use + kMiB - 1) / kMiB);
      Warn({Cause("shm-too-small"), evidence,
            absl::StrCat("large requests can end the server, so you need to give it ",
                         FormatBytes(mib * kMiB), " (docker run --shm-size=", mib, "m)")});
    }
  }

  const Machine& machine_;
  const Program& program_;
  const Mode mode_;
  std::map<std::string, std::string> variables_ = program_.variables;  // With the changes so far.
  ProgramPlan plan_;
};

}  // namespace

ProbeScope ScopeOfProgram(const Program& program, const UserSettings& user) {
  UserSettings heeded = user;
  std::erase_if(heeded.values, [](const auto& entry) {
    return entry.first != "NCCL_GATE_SKIP" && entry.first != "NCCL_TOPO_FILE";
  });
  ProbeScope scope = ScopeOf(heeded, /*crosses_host_bridges_by_default=*/true);
  for (const GpuFeature feature : {kHostMemory, kPinnedShm, kFabricHandles}) {
    scope.left_out.set(feature);
  }
  scope.multicast &= program.is_tensor_parallel;
  if (!program.is_tensor_parallel && !program.is_pipeline_parallel) {
    scope.farthest_p2p.reset();
    scope.left_out.set(kLegacyIpc);
  }
  if (!program.gpus.empty()) scope.unused_gpus = ~GpuMask(program.gpus);
  scope.own_gpus = GpuMask(program.gpus);
  scope.few_gpus = 1;
  return scope;
}

ProgramPlan PlanProgram(const Machine& machine, const Program& program, Mode mode) {
  if (mode == Mode::kOff || !machine.driver.works()) return {};
  return ProgramPlanner(machine, program, mode).Make();
}

std::string SpellingOf(const FrameworkSwitch& path) {
  switch (path.kind) {
    case SwitchKind::kArgument:
      return absl::StrCat("--", absl::StrReplaceAll(path.name, {{"_", "-"}}));
    case SwitchKind::kVariable:
      return absl::StrCat(path.name, "=", path.off_value);
    case SwitchKind::kCompilerPass:
      break;
  }
  return absl::StrCat("-cc.pass_config.", path.name, "=false");
}

}  // namespace nccl_gate
