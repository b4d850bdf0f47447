// The communicators that have been made through this library. Thread-safe.
#pragma once

#include <memory>
#include <span>
#include <string>

#include "collectives/engine/engine.h"

namespace nccl_gate::allreduce {

struct Communicator {
  std::string name;  // The same on all its ranks, and for no other communicator.
  int splits = 0;
  // Both empty where NCCL does all its sums.
  std::span<const tuner::HostRange> ranges;
  std::unique_ptr<Engine> engine;
};

void Remember(ncclComm_t comm, Communicator communicator);
// Null for one that is not known.
std::shared_ptr<Communicator> Find(ncclComm_t comm);

// Ends the kernels that wait, also those of a communicator that is being destroyed.
void AbortKernels(ncclComm_t comm);
// From now on it is not known.
void Retire(ncclComm_t comm);
// Frees what retired communicators hold. One that a kernel or a graph still needs stays until a
// later call.
void ReleaseRetired();

}  // namespace nccl_gate::allreduce
