// Gives a new communicator the host all-reduce, where its profile asks for that.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "collectives/engine/cuda.h"
#include "wrapper/extension.h"

namespace nccl_gate::allreduce {

// One rank of a communicator that NCCL has been asked to make.
struct Newcomer {
  std::string name;
  const void* caller;
  ncclComm_t comm;
  const ncclComm_t* split_into;  // In place of `comm`: NCCL sets it only when the group ends.
};

// Those of the call that may get it. All ranks of a communicator come to the same answer.
std::vector<Newcomer> NewcomersOf(const void* caller, const InitCall& call,
                                  const extension::Origin& origin);

// Once NCCL has made them. Waits, within bounds, for their ranks in other threads and processes.
void Adopt(std::span<const Newcomer> newcomers);

}  // namespace nccl_gate::allreduce
