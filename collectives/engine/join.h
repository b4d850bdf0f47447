// Brings the ranks of a communicator to the host all-reduce: all of them, or none.
#pragma once

#include <string>

#include "collectives/engine/engine.h"

namespace nccl_gate::allreduce {

// Waits up to `patience` for all ranks to come with the same `key`, which names the communicator
// and everything that they must agree on. Gives each the same memory.
absl::StatusOr<std::shared_ptr<Exchange>> Meet(const std::string& key, const EngineOptions& options,
                                               std::chrono::milliseconds patience);

// Opens an engine in the current context, and checks some sums with it. If that fails for one rank,
// every rank gets an error.
absl::StatusOr<std::unique_ptr<Engine>> OpenAndCheck(const Driver& driver,
                                                     const std::shared_ptr<Exchange>& exchange,
                                                     const EngineOptions& options);

}  // namespace nccl_gate::allreduce
