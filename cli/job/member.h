#pragma once

#include <chrono>

#include "cli/job/launcher.h"
#include "core/facts/facts.h"

namespace nccl_gate::cli {

// Introduces this process to the coordinator and runs what that asks for. Returns the job's exit
// status. It has `patience` to reach the coordinator.
int TakePart(const Placement& place, const Facts& facts, std::chrono::seconds patience);

}  // namespace nccl_gate::cli
