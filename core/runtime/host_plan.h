// One plan for the ranks of a host, made for the GPUs that they use.
#pragma once

#include "core/comm/communicator.h"

namespace nccl_gate {

// Before the roll call. Ranks that are all in this process need no IPC between them.
void NoteWhetherAllRanksAreHere(const Communicators& records);

// For the records that follow their host: waits briefly for the ranks, tries their GPUs, and turns
// off what any of them lacks. Ranks that are late count when NCCL has heard from them.
void FollowHost(const Communicators& records);

// After an init, which can change no setting any more. Says what it relies on that is untried.
void NoteUntriedGpus(Communicator& record);

}  // namespace nccl_gate
