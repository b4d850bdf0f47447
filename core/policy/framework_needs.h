#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/causes/cause.h"
#include "core/facts/facts.h"

namespace nccl_gate {

struct Lack {
  Cause cause;
  std::string evidence;
};

// The first of `needs` (see framework_switches.h) that these GPUs provably lack. None stands for
// all GPUs.
std::optional<Lack> FindLack(const Machine& machine, const std::vector<int>& gpus, unsigned needs);

// Those whose lack is that cause.
unsigned NeedsConcerning(Cause cause);

bool IsIpcUntried(const Machine& machine, const std::vector<int>& gpus);

// A value of PYTORCH_ALLOC_CONF without `option`, such as "backend:cudaMallocAsync", and otherwise
// as it was. Nothing if it does not have that option.
std::optional<std::string> WithoutAllocatorOption(std::string_view value, std::string_view option);

}  // namespace nccl_gate
