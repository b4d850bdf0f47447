// Passes a call on to NCCL.
#pragma once

#include "core/runtime/entry.h"
#include "wrapper/next.h"

// The first two arguments of FindNext, in a function that has an NCCL call's name.
#define THIS_CALL __func__, __builtin_return_address(0)

namespace nccl_gate {

// Defined only in a wrapper that has collectives of its own.
__attribute__((weak, visibility("hidden"))) CollectivesLibrary* OwnCollectives();

inline ncclResult_t Missing(const char* name, const Next& next) {
  ReportMissing(name, next);
  return next.nccl_address == nullptr ? ncclSystemError : ncclInvalidUsage;
}

// For the calls on a collective's path. `call` gets the next function of that name.
template <typename Function>
ncclResult_t Quickly(const char* name, const void* caller, auto call) {
  void* function = FindNextQuickly(name, caller);
  return function == nullptr ? Missing(name, FindNext(name, caller))
                             : call(reinterpret_cast<Function*>(function));
}

}  // namespace nccl_gate
