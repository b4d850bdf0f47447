#pragma once

#include <functional>
#include <vector>

#include "core/facts/facts.h"

namespace nccl_gate {

// Makes the NVML calls that NCCL cannot do without. Then asks `visible_gpus` for the visible GPUs,
// which lets the caller start the CUDA driver in the meantime. The result has `nvml` and, if that
// works, each GPU's `busy`, `in_fabric_clique`, `fabric_state` and `nvlink_bridged`, and each
// link's `path`, in the inventory's order.
Machine ProbeNvml(const std::function<std::vector<Gpu>()>& visible_gpus, bool is_for_a_job);

}  // namespace nccl_gate
