// The steps by which NCCL allocates and maps cuMem memory.
#pragma once

#include "core/probe/helper/trial.h"

namespace nccl_gate {

CUmemAllocationProp DeviceMemory(const Trial& trial, int gpu, CUmemAllocationHandleType sharing);
CUmemAllocationProp HostMemory(const Trial& trial, int gpu);

// Owns an allocation handle.
class Physical {
 public:
  // Allocates at least `bytes`.
  Physical(const Trial& trial, const CUmemAllocationProp& properties, size_t bytes = kTrialBytes);
  // Imports another process's allocation.
  Physical(const Trial& trial, void* shared, CUmemAllocationHandleType type, size_t bytes);
  Physical(const Physical&) = delete;
  Physical& operator=(const Physical&) = delete;
  ~Physical();

  CUmemGenericAllocationHandle handle() const { return handle_; }
  size_t bytes() const { return bytes_; }

 private:
  const Trial& trial_;
  size_t bytes_;
  CUmemGenericAllocationHandle handle_ = 0;
};

// Maps it for one GPU.
class Mapping {
 public:
  Mapping(const Trial& trial, const Physical& memory, int gpu)
      : Mapping(trial, memory.handle(), memory.bytes(), gpu) {}
  Mapping(const Trial& trial, CUmemGenericAllocationHandle handle, size_t bytes, int gpu);
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping();

  void Allow(CUmemLocation location) const;
  CUdeviceptr address() const { return address_; }

 private:
  Mapping(const Trial& trial, size_t bytes);

  const Trial& trial_;
  size_t bytes_;
  CUdeviceptr address_ = 0;
  bool mapped_ = false;
};

}  // namespace nccl_gate
