#pragma once

#include <mutex>
#include <vector>

#include "core/nccl/driver.h"
#include "core/repair/block_allocator.h"

namespace nccl_gate {

// The memory behind an emulated pool, in one CUDA context. Thread-safe.
//
// It never gives memory back to the driver: cuMemFree waits for the whole device, which deadlocks
// ranks that share a process. NCCL tells real pools to keep their memory too.
class DeviceHeap {
 public:
  DeviceHeap(const Driver& driver, CUcontext context) : driver_(driver), context_(context) {}

  // Call it with the context current.
  CUresult Allocate(size_t bytes, CUstream stream, CUdeviceptr& address);

  // Both return false for memory that is not theirs, and neither blocks.
  // As for a real pool, the caller of Free knows that the memory is idle.
  bool Free(CUdeviceptr address);
  bool FreeAfter(CUdeviceptr address, CUstream stream);

 private:
  struct Pending {
    CUdeviceptr address;
    CUstream stream;
    CUevent reached;
  };

  void ReclaimFinished();
  bool IsCapturing(CUstream stream) const;

  const Driver& driver_;
  CUcontext context_;
  std::mutex mutex_;
  BlockAllocator blocks_;
  std::vector<Pending> pending_;
};

}  // namespace nccl_gate
