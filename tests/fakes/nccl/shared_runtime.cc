// Gives the stand-in the import of an NCCL that links the shared CUDA runtime.

#include "core/base/boundary.h"

extern "C" __attribute__((weak, visibility("default"))) int CreatePool() __asm__(
    "cudaMemPoolCreate");

NCCL_GATE_EXPORT int ncclUseSharedRuntime() { return CreatePool(); }
