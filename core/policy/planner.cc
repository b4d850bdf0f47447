#include "core/policy/planner.h"

#include <cstdlib>

#include "absl/strings/str_cat.h"
#include "core/nccl/releases.h"

namespace nccl_gate {

int64_t Planner::Effective(Setting setting) const {
  const auto planned = plan.settings.find(setting->name);
  if (planned != plan.settings.end()) return std::strtoll(planned->second.c_str(), nullptr, 0);
  return user.Integer(setting->name).value_or(setting->default_value);
}

std::optional<std::string> Planner::Breakage(GpuFeature feature) const {
  for (size_t index = 0; index < machine.gpus.size(); ++index) {
    const Gpu& gpu = machine.gpus[index];
    const Outcome& trial = gpu.features[feature].trial;
    if (trial.broken())
      return absl::StrCat("on GPU ", index, " (", gpu.name, "), ", trial.Describe());
  }
  return std::nullopt;
}

std::optional<std::string> Planner::Denial(GpuFeature feature, const char* what) const {
  for (size_t index = 0; index < machine.gpus.size(); ++index) {
    const Gpu& gpu = machine.gpus[index];
    if (gpu.features[feature].claimed) continue;
    return absl::StrCat("GPU ", index, " (", gpu.name, ") reports that it lacks ", what);
  }
  return std::nullopt;
}

void Planner::TurnOff(Cause cause, const std::string& evidence, const Switch& change,
                      bool against_user) {
  if (plan.skipped.contains(cause)) return;
  plan.settings[change.setting->name] = change.value;
  std::string action = absl::StrCat("setting ", change.setting->name, "=", change.value);
  const UserSetting* asked = against_user ? user.Find(change.setting->name) : nullptr;
  if (asked != nullptr) {
    absl::StrAppend(&action, ", overriding ", asked->value, " from ", asked->source);
  }
  plan.Add(asked != nullptr ? Handling::kOverride : Handling::kRepair,
           {cause, evidence, absl::StrCat(action, ": ", change.cost)});
}

void Planner::AddRepair(Repair repair, Finding finding) {
  if (plan.skipped.contains(finding.cause)) return;
  plan.repairs.insert(repair);
  plan.Add(Handling::kRepair, std::move(finding));
}

bool Planner::UsesCuMem() const {
  constexpr int64_t kAutomatic = -2;
  const int64_t value = Effective("NCCL_CUMEM_ENABLE");
  if (value != kAutomatic) return value > 0;
  const bool driver_too_old =
      machine.driver_cuda_version > 0 && machine.driver_cuda_version < cuda::since::kCuMem;
  return !driver_too_old && AnyGpu([&](const Gpu& gpu) {
    return gpu.features[kVmm].claimed &&
           (gpu.rdma_with_vmm || !NcclBefore(nccl::since::kCuMemWithoutRdma));
  });
}

bool Planner::UsesCuMemHost() const {
  if (!UsesCuMem() || NcclBefore(nccl::since::kCuMemHost) ||
      machine.driver_cuda_version < cuda::since::kHostMemory) {
    return false;
  }
  constexpr int64_t kAutomatic = -1;
  const int64_t value = Effective("NCCL_CUMEM_HOST_ENABLE");
  if (value != kAutomatic) return value != 0;
  return !NcclBefore(nccl::since::kCuMemHostByDefault) &&
         machine.driver_cuda_version >= cuda::since::kHostMemoryByDefault;
}

}  // namespace nccl_gate
