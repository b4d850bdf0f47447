// The environment that puts a program under the gate.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "core/base/process.h"
#include "core/facts/facts.h"

namespace nccl_gate::cli {

// The changes that add these libraries, in order, after what LD_PRELOAD already has.
absl::StatusOr<EnvironmentChanges> Preload(const std::vector<std::string>& libraries);

// Gets the host's facts, and adds what makes all ranks of the program to come go by the same ones.
Machine HandDownFacts(EnvironmentChanges& changes);

}  // namespace nccl_gate::cli
