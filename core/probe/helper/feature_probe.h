#pragma once

#include <chrono>
#include <string>

#include "core/probe/scope.h"

namespace nccl_gate {

// Probes the driver, NVML and every feature in scope, in forks of this process, which must not have
// started CUDA or a thread. What is `known` is not tried again.
Machine ProbeFeatures(const std::string& driver_path, std::chrono::milliseconds deadline,
                      const ProbeScope& scope, const Machine& known);

// What NVML alone says of these GPUs. It starts no CUDA.
Machine AskNvml(const Machine& machine, std::chrono::milliseconds deadline,
                const ProbeScope& scope);

}  // namespace nccl_gate
