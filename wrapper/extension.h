// What a library with more than the wrapper's calls has to hear of. The wrapper itself is linked
// with no_extension.cc, and the host all-reduce with its own. Nothing here throws.
#pragma once

#include <span>

#include "core/runtime/entry.h"

namespace nccl_gate::extension {

// All NCCL calls that the library defines, given those of the wrapper.
std::span<const char* const> AddOwnCalls(std::span<const char* const> wrapped);

// What an InitCall leaves out.
struct Origin {
  const ncclComm_t* all = nullptr;  // Those of ncclCommInitAll.
  bool is_split = false;
  int colour = 0;
};
void BeforeInit();
void AfterInit(const void* caller, const InitCall& call, const Origin& origin, ncclResult_t result);

void AfterGroupStart();
// `will_run` is false for a group that is only simulated.
ncclResult_t BeforeGroupEnd(bool will_run);
void AfterGroupEnd(ncclResult_t result);

// NCCL is about to end the communicator's kernels.
void Interrupt(ncclComm_t comm);
// Around ncclCommAbort and ncclCommDestroy.
void BeforeRelease(ncclComm_t comm);
void AfterRelease();

bool TakesAllReduce(ncclComm_t comm);

}  // namespace nccl_gate::extension
