#include "wrapper/extension.h"

namespace nccl_gate::extension {

std::span<const char* const> AddOwnCalls(std::span<const char* const> wrapped) { return wrapped; }
void BeforeInit() {}
void AfterInit(const void*, const InitCall&, const Origin&, ncclResult_t) {}
void AfterGroupStart() {}
ncclResult_t BeforeGroupEnd(bool) { return ncclSuccess; }
void AfterGroupEnd(ncclResult_t) {}
void Interrupt(ncclComm_t) {}
void BeforeRelease(ncclComm_t) {}
void AfterRelease() {}
bool TakesAllReduce(ncclComm_t) { return false; }

}  // namespace nccl_gate::extension
