#include "core/repair/apply.h"

#include <pthread.h>
#include <sys/resource.h>

#include "core/base/file.h"
#include "core/base/process.h"
#include "core/repair/pools.h"
#include "core/repair/shared_memory.h"

namespace nccl_gate {
namespace {

absl::Status RaiseThreadStack() {
  pthread_attr_t defaults;
  if (errno = pthread_getattr_default_np(&defaults); errno != 0) {
    return ErrnoError("pthread_getattr_default_np");
  }
  pthread_attr_setstacksize(&defaults, kRepairedThreadStack);
  const int error = pthread_setattr_default_np(&defaults);
  pthread_attr_destroy(&defaults);
  errno = error;
  return error == 0 ? absl::OkStatus() : ErrnoError("pthread_setattr_default_np");
}

}  // namespace

absl::Status ApplyRepair(Repair repair, const Module& nccl) {
  switch (repair) {
    case Repair::kMemoryPools:
      return EmulatePools(nccl);
    case Repair::kSharedMemory:
      return SpillSharedMemory(nccl);
    case Repair::kMemlock:
      return RaiseSoftLimit(RLIMIT_MEMLOCK);
    case Repair::kThreadStack:
      return RaiseThreadStack();
  }
  return absl::InvalidArgumentError("unknown repair");
}

}  // namespace nccl_gate
