// A program with the stand-in NCCL linked into it, where nothing can be interposed.

#include <cstdio>

#include "core/nccl/abi.h"
#include "core/nccl/driver.h"

using namespace nccl_gate::nccl;
using nccl_gate::Driver;

extern "C" Result ncclGetUniqueId(UniqueId* id);
extern "C" Result ncclCommInitRank(Comm* comm, int ranks, UniqueId id, int rank);
extern "C" Result ncclCommDestroy(Comm comm);

int main() {
  const Driver driver = Driver::Load().value();
  CUcontext context = nullptr;
  driver.cuDevicePrimaryCtxRetain(&context, 0);
  driver.cuCtxSetCurrent(context);

  UniqueId id{};
  Comm comm = nullptr;
  if (ncclGetUniqueId(&id) == kSuccess && ncclCommInitRank(&comm, 1, id, 0) == kSuccess) {
    return ncclCommDestroy(comm);
  }
  std::puts("the init failed");
  return 1;
}
