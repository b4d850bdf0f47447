// The events in a communicator's life. Nothing here throws.
#pragma once

#include "core/runtime/entry.h"

namespace nccl_gate {

// Enters the gate, runs `create`, and follows the init to its end, which for a grouped or
// non-blocking one comes later.
ncclResult_t CreateCommunicator(const void* nccl_address, const InitCall& call, CreateCall create);

void StartGroup();
ncclResult_t EndGroup(NcclCall end, bool will_run);

// `state` is NCCL's answer. It becomes the gate's refusal, if that came after the call returned.
void NotePoll(ncclComm_t handle, ncclResult_t& state);

ncclResult_t EndCommunicator(ncclComm_t handle, bool is_abort, NcclCall end);

}  // namespace nccl_gate
