// Rules on how NCCL allocates GPU and host memory.

#include "core/nccl/releases.h"
#include "core/policy/planner.h"

namespace nccl_gate {
namespace {

void PlanPools(Planner& planner) {
  if (planner.NcclBefore(nccl::since::kMemoryPools)) return;
  std::optional<std::string> evidence = planner.Breakage(kPools);
  if (planner.NcclFrom(nccl::since::kPoolFallback)) {
    // It does without pools when the attribute says so, and fails only when the attribute lies.
    const bool is_misled = planner.AnyGpu([](const Gpu& gpu) {
      return gpu.features[kPools].claimed && gpu.features[kPools].trial.broken();
    });
    if (!is_misled) return;
  } else if (!evidence) {
    evidence = planner.Denial(kPools, "memory pools");
  }
  if (!evidence) return;
  planner.AddRepair(Repair::kMemoryPools,
                    {Cause("no-memory-pools"), *evidence,
                     "emulating memory pools for NCCL: collectives are untouched"});
}

void PlanVmm(Planner& planner) {
  if (!planner.UsesCuMem()) return;
  const bool forced = planner.Effective("NCCL_CUMEM_ENABLE") > 0;
  std::optional<std::string> evidence = planner.CuMemBreakage();
  const bool works_anyway =
      forced && planner.AllGpus([](const Gpu& gpu) { return gpu.features[kVmm].trial.works(); });
  // Each rank would go by its own GPU's attribute, and they would misread each other's handles.
  if (!evidence && !works_anyway) evidence = planner.Denial(kVmm, "virtual memory management");
  if (!evidence) return;
  planner.TurnOff(Cause("vmm-broken"), *evidence,
                  {"NCCL_CUMEM_ENABLE", "0", "a slower init, more of /dev/shm, and no windows"},
                  forced);
}

void PlanHostMemory(Planner& planner) {
  if (planner.NcclBefore(nccl::since::kCuMemHost) ||
      planner.Effective("NCCL_CUMEM_HOST_ENABLE") == 0) {
    return;
  }
  const auto turn_off = [&](GpuFeature feature) {
    planner.TurnOff(Cause("cumem-host-broken"), planner.Breakage(feature).value_or(""),
                    {"NCCL_CUMEM_HOST_ENABLE", "0", "host buffers go in /dev/shm instead"},
                    planner.Effective("NCCL_CUMEM_HOST_ENABLE") > 0);
  };
  // From 2.26.3 NCCL makes a host allocation itself, even with cuMem off, and falls back if that
  // is refused. That is enough when all ranks find the same and nothing crashes.
  for (const GpuFeature feature : {kHostMemory, kVmm}) {
    const bool is_fatal = planner.AnyGpu([&](const Gpu& gpu) {
      const Outcome& trial = gpu.features[feature].trial;
      return trial.broken() && trial.crashed_or_hung() && trial.call == "cuMemCreate";
    });
    if (is_fatal) return turn_off(feature);
  }
  const bool falls_back_itself =
      planner.NcclFrom(nccl::since::kCuMemHostFallback) && planner.AllGpus([](const Gpu& gpu) {
        const Outcome& trial = gpu.features[kHostMemory].trial;
        return trial.failure == Failure::kRefused && trial.call == "cuMemCreate";
      });
  if (planner.UsesCuMemHost() && planner.Breakage(kHostMemory) && !falls_back_itself) {
    turn_off(kHostMemory);
  }
}

}  // namespace

void PlanMemory(Planner& planner) {
  PlanPools(planner);
  PlanVmm(planner);
  PlanHostMemory(planner);
}

}  // namespace nccl_gate
