// This process's communicators, including those that are still being made. Thread-safe.
#pragma once

#include "core/comm/communicator.h"

namespace nccl_gate::registry {

// `destination` is the program's variable for the handle.
void Add(const std::shared_ptr<Communicator>& record, ncclComm_t* destination);
// Takes the handle from that variable, and never reads it again. False if NCCL has put none there.
// With `may_come_later`, that leaves it to a later call.
bool Bind(Communicator& record, bool may_come_later = false);
void Remove(Communicator& record);

// Null for one that was made without the gate.
std::shared_ptr<Communicator> Find(ncclComm_t handle);
Communicators All();

}  // namespace nccl_gate::registry
