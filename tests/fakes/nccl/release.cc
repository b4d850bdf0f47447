// All that differs between the builds of the stand-in NCCL.

#include "core/base/boundary.h"
#include "tests/fakes/nccl/environment.h"

const int nccl_gate::test::kDefaultRelease = RELEASE_CODE;

// By this the gate knows the file for an NCCL.
NCCL_GATE_EXPORT const char kVersionLine[] = "NCCL version " RELEASE_TEXT "+cuda13.0";

#ifdef CAN_ENCRYPT
NCCL_GATE_EXPORT ncclResult_t SetEncryption(const void*) __asm__("ncclSetEncryption");
ncclResult_t SetEncryption(const void*) { return ncclSuccess; }
#endif
