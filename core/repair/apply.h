#pragma once

#include "absl/status/status.h"
#include "core/elf/module.h"
#include "core/policy/plan.h"

namespace nccl_gate {

// Calls must not overlap.
absl::Status ApplyRepair(Repair repair, const Module& nccl);

}  // namespace nccl_gate
