#include "core/probe/helper/feature_probe.h"

#include <algorithm>
#include <functional>

#include "absl/strings/str_cat.h"
#include "core/nccl/releases.h"
#include "core/probe/fact_cache.h"
#include "core/probe/helper/nvml.h"
#include "core/probe/helper/topology_file.h"
#include "core/probe/helper/trial_runner.h"

namespace nccl_gate {
namespace {

constexpr const char* kNotOffered = "the driver does not offer it";
constexpr const char* kOutOfScope = "the job does not use it";

Outcome Spared(const Gpu& gpu) {
  return Outcome::Unknown(gpu.shared ? "the GPU is used by another job"
                                     : "the GPU is nearly full or in exclusive mode");
}

// NVML starts at once, and gets the GPUs when the driver has listed them.
Child StartNvml(const ProbeScope& scope) {
  return Child([&](int socket) {
    const auto visible_gpus = [&] { return ReceiveMachine(socket).value_or(Machine()).gpus; };
    SendMachine(socket, ProbeNvml(visible_gpus, /*is_for_a_job=*/scope.few_gpus != 0));
  });
}

Machine AwaitNvml(const Child& nvml, const Machine& machine, std::chrono::milliseconds limit) {
  SendMachine(nvml.socket(), machine);
  if (Patience({nvml.pid()}, limit).AwaitReadable(nvml.socket())) {
    if (std::optional<Machine> seen = ReceiveMachine(nvml.socket())) return *std::move(seen);
  }
  return {.nvml = Outcome::Unknown("NVML did not answer in the helper")};
}

void AddNvmlFacts(const Machine& seen, Machine& machine) {
  machine.nvml = seen.nvml;
  machine.hidden_nvml = seen.hidden_nvml;
  machine.driver_release = seen.driver_release;
  machine.host_gpus = seen.host_gpus;
  if (seen.gpus.size() != machine.gpus.size()) return;
  for (size_t i = 0; i < machine.gpus.size(); ++i) {
    machine.gpus[i].shared = seen.gpus[i].shared && !machine.gpus[i].busy;
    machine.gpus[i].busy |= seen.gpus[i].busy;
    machine.gpus[i].in_use = seen.gpus[i].in_use;
    machine.gpus[i].exhausted = seen.gpus[i].exhausted;
    machine.gpus[i].in_fabric_clique = seen.gpus[i].in_fabric_clique;
    machine.gpus[i].nvlink_bridged = seen.gpus[i].nvlink_bridged;
    machine.gpus[i].fabric_state = seen.gpus[i].fabric_state;
  }
  for (size_t i = 0; i < machine.links.size(); ++i) machine.links[i].path = seen.links[i].path;
}

bool IsInScope(const ProbeScope& scope, const Gpu& gpu, GpuFeature feature) {
  // NVLS allocates with cuMem whatever NCCL_CUMEM_ENABLE says.
  const bool serves_multicast =
      (feature == kVmm || feature == kFdHandles) && scope.multicast && gpu.multicast_claimed;
  return !scope.left_out[feature] || serves_multicast;
}

std::optional<std::string> ReasonToSkip(const Machine& machine, const Gpu& gpu,
                                        GpuFeature feature) {
  const auto stalls = [&](GpuFeature other) {
    return std::ranges::any_of(
        machine.gpus, [&](const Gpu& any) { return any.features[other].trial.crashed_or_hung(); });
  };
  // Settings hold for the whole host, so waiting again on every GPU would change nothing.
  if (stalls(feature)) return "it already crashed or hung on another GPU";
  switch (feature) {
    case kFdHandles:
      if (gpu.features[kVmm].trial.broken() || stalls(kVmm)) return "it needs vmm";
      break;
    case kHostMemory:
      // NCCL first makes a context on every visible GPU there, and a trial has two at most.
      if (machine.driver_cuda_version < cuda::since::kSelfContainedHostMemory &&
          machine.gpus.size() > 2) {
        return "this driver needs a context on every GPU for it";
      }
      [[fallthrough]];
    case kFabricHandles:
      if (!gpu.features[feature].claimed) return kNotOffered;
      if (stalls(kVmm) || stalls(kFdHandles)) return "it needs vmm and fd_handles";
      break;
    default:
      break;
  }
  return std::nullopt;
}

Outcome TryFeature(TrialRunner& runner, const ProbeScope& scope, const Machine& machine, int index,
                   GpuFeature feature) {
  const Gpu& gpu = machine.gpus[index];
  if (auto reason = ReasonToSkip(machine, gpu, feature)) return Outcome::Skipped(*reason);

  if (!scope.Uses(index)) {
    // A later communicator may use it, so the trials that need no context are still made.
    Outcome outcome = kGpuFeatures[feature].needs_context
                          ? Outcome()
                          : runner.Try({TrialOf(feature), index, index, false});
    return outcome.broken() ? outcome : Outcome::Skipped(kOutOfScope);
  }
  Outcome control = scope.Spares(machine, index) ? Spared(gpu) : runner.Control(index);
  if (!control.works() && kGpuFeatures[feature].needs_context) return control;
  TrialRequest request{TrialOf(feature), index, index, control.works()};
  // Importing host memory can fail only between GPUs, when they have no P2P.
  const int neighbour = (index + 1) % static_cast<int>(machine.gpus.size());
  if (feature == kHostMemory && control.works() && !scope.Spares(machine, neighbour) &&
      scope.Uses(neighbour) && runner.Control(neighbour).works()) {
    request.other_gpu = neighbour;
  }
  const Outcome outcome = runner.Try(request);
  return control.works() || outcome.broken()
             ? outcome
             : Outcome::Unknown(absl::StrCat(control.detail, "; ", outcome.Describe()));
}

void TryLinks(TrialRunner& runner, const ProbeScope& scope, Machine& machine) {
  std::vector<Link*> links;
  links.reserve(machine.links.size());
  for (Link& link : machine.links) links.push_back(&link);
  std::ranges::stable_sort(links, {}, &Link::path);
  bool nearer_is_broken = false;
  for (Link* link : links) {
    Outcome& trial = link->p2p.trial;
    if (!link->p2p.claimed) {
      trial = Outcome::Skipped(kNotOffered);
    } else if (link->path == Path::kNvl) {
      trial = Outcome::Skipped("NVLink is taken on trust");
    } else if (!scope.Reaches(link->path) || !scope.Uses(link->first) ||
               !scope.Uses(link->second)) {
      trial = Outcome::Skipped(kOutOfScope);
    } else if (trial.state != State::kUnknown) {
      // Known from an earlier probe.
    } else if (nearer_is_broken) {
      // NCCL_P2P_LEVEL cannot exclude a pair without excluding all that are as far apart.
      trial = Outcome::Skipped("a pair at least as close is broken");
    } else if (scope.Spares(machine, link->first)) {
      trial = Spared(machine.gpus[link->first]);
    } else if (scope.Spares(machine, link->second)) {
      trial = Spared(machine.gpus[link->second]);
    } else {
      trial = runner.Try({TrialKind::kP2p, link->first, link->second, true});
    }
    nearer_is_broken |= trial.broken();
  }
}

// A GPU may import its own buffers, and not a peer's. That is the driver's fault rather than one
// pair's, so one pair shows it.
void TryImportsByAPeer(TrialRunner& runner, const ProbeScope& scope, Machine& machine) {
  const auto is_open = [&](int gpu) { return scope.Uses(gpu) && !scope.Spares(machine, gpu); };
  const auto link = std::ranges::find_if(machine.links, [&](const Link& pair) {
    return (pair.p2p.trial.works() || (pair.p2p.claimed && pair.path == Path::kNvl)) &&
           scope.Reaches(pair.path) && is_open(pair.first) && is_open(pair.second);
  });
  if (link == machine.links.end()) return;
  for (const GpuFeature feature : {kFdHandles, kLegacyIpc}) {
    Outcome& trial = machine.gpus[link->first].features[feature].trial;
    if (!trial.works() || !machine.gpus[link->second].features[feature].trial.works()) continue;
    const Outcome by_peer = runner.Try({TrialOf(feature), link->first, link->second, true});
    if (by_peer.broken()) trial = by_peer;
  }
}

Outcome TryMulticast(TrialRunner& runner, const ProbeScope& scope, const Machine& machine) {
  if (!scope.multicast) return Outcome::Skipped(kOutOfScope);
  std::vector<int> group;
  for (int gpu = 0; gpu < std::ssize(machine.gpus) && gpu < 64; ++gpu) {
    if (scope.Uses(gpu)) group.push_back(gpu);
  }
  const auto is_spared = [&](int gpu) { return scope.Spares(machine, gpu); };
  const auto is_own = [&](int gpu) { return scope.Owns(machine, gpu); };
  if (std::ranges::any_of(group, is_spared) && std::ranges::count_if(group, is_own) > 1)
    std::erase_if(group, std::not_fn(is_own));

  std::vector<Gpu> gpus(group.size());
  std::ranges::transform(group, gpus.begin(), [&](int gpu) { return machine.gpus[gpu]; });
  if (!std::ranges::all_of(gpus, &Gpu::multicast_claimed)) return Outcome::Skipped(kNotOffered);
  if (group.size() < 2) return Outcome::Skipped("it needs two visible GPUs");
  if (std::ranges::any_of(gpus, [](const Gpu& gpu) { return gpu.features[kVmm].trial.broken(); })) {
    return Outcome::Skipped("it needs vmm");
  }
  const auto spared = std::ranges::find_if(group, is_spared);
  const bool with_context = spared == group.end();
  const Outcome outcome =
      runner.Try({TrialKind::kMulticast, group[0], 0, with_context, GpuMask(group)});
  return with_context || outcome.broken() ? outcome : Spared(machine.gpus[*spared]);
}

}  // namespace

Machine AskNvml(const Machine& machine, std::chrono::milliseconds deadline,
                const ProbeScope& scope) {
  return AwaitNvml(StartNvml(scope), machine, deadline);
}

Machine ProbeFeatures(const std::string& driver_path, std::chrono::milliseconds deadline,
                      const ProbeScope& scope, const Machine& known) {
  const Child nvml = StartNvml(scope);
  TrialRunner runner(driver_path, deadline);
  Machine machine = runner.AwaitInventory();
  if (!machine.driver.works()) return machine;
  AddNvmlFacts(AwaitNvml(nvml, machine, runner.start_limit()), machine);
  ApplyTopologyFile(scope.topology_file, machine);
  RecallResults(known, machine);

  for (int gpu = 0; gpu < std::ssize(machine.gpus); ++gpu) {
    for (size_t index = 0; index < kGpuFeatureCount; ++index) {
      const auto feature = static_cast<GpuFeature>(index);
      Outcome& trial = machine.gpus[gpu].features[feature].trial;
      if (!IsInScope(scope, machine.gpus[gpu], feature)) {
        trial = Outcome::Skipped(kOutOfScope);
      } else if (trial.state == State::kUnknown) {
        trial = TryFeature(runner, scope, machine, gpu, feature);
      }
    }
  }
  TryLinks(runner, scope, machine);
  TryImportsByAPeer(runner, scope, machine);
  machine.multicast = TryMulticast(runner, scope, machine);
  return machine;
}

}  // namespace nccl_gate
