// Each trial follows NCCL's own calls. Without a context, those marked * stop before touching
// the memory, and the others must not be run.
#pragma once

#include "core/probe/trial.h"

namespace nccl_gate {

// Within one process.
void TryPools(const Trial& trial);          // *
void TryVmm(const Trial& trial);            // *
void TryFabricHandles(const Trial& trial);  // *
void TryPinnedShm(const Trial& trial);

// With the importer, a second process.
void TryControl(const Trial& trial);
void TryFdHandles(const Trial& trial);   // *
void TryHostMemory(const Trial& trial);  // *
void TryLegacyIpc(const Trial& trial);
// The importer's side. Returns when the other end closes.
void ServeImports(const Driver& driver, int socket);

// Between GPUs.
void TryKernelControl(const Trial& trial);
void TryP2p(const Trial& trial);
void TryMulticast(const Trial& trial);

}  // namespace nccl_gate
