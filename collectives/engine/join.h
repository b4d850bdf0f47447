// Brings the ranks of a communicator to the host all-reduce: all of them, or none.
#pragma once

#include "collectives/engine/engine.h"
#include "core/bootstrap/channel.h"

namespace nccl_gate::allreduce {

// Gives each rank the same memory.
absl::StatusOr<std::shared_ptr<Exchange>> ShareExchange(bootstrap::Channel& channel,
                                                        const EngineOptions& options);

// Opens an engine in the current context, and checks some sums with it. If that fails for one rank,
// every rank gets an error.
absl::StatusOr<std::unique_ptr<Engine>> OpenAndCheck(const Driver& driver,
                                                     bootstrap::Channel& channel,
                                                     const std::shared_ptr<Exchange>& exchange,
                                                     const EngineOptions& options);

}  // namespace nccl_gate::allreduce
