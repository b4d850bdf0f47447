#include "core/probe/helper/virtual_memory.h"

#include <algorithm>

#include "core/probe/inventory.h"

namespace nccl_gate {

CUmemAllocationProp DeviceMemory(const Trial& trial, int gpu, CUmemAllocationHandleType sharing) {
  CUmemAllocationProp properties{.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                 .requestedHandleTypes = sharing,
                                 .location = {CU_MEM_LOCATION_TYPE_DEVICE, gpu}};
  properties.allocFlags.gpuDirectRDMACapable =
      Attribute(trial.driver, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED, gpu);
  return properties;
}

CUmemAllocationProp HostMemory(const Trial& trial, int gpu) {
  const int node = std::max(0, Attribute(trial.driver, CU_DEVICE_ATTRIBUTE_HOST_NUMA_ID, gpu));
  return {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
          .requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
          .location = {CU_MEM_LOCATION_TYPE_HOST_NUMA, node}};
}

Physical::Physical(const Trial& trial, const CUmemAllocationProp& properties, size_t bytes)
    : trial_(trial) {
  size_t granularity = 0;
  TRY_CUDA(trial, cuMemGetAllocationGranularity, &granularity, &properties,
           CU_MEM_ALLOC_GRANULARITY_MINIMUM);
  // Both are powers of two.
  bytes_ = std::max(bytes, granularity);
  TRY_CUDA(trial, cuMemCreate, &handle_, bytes_, &properties, 0);
}

Physical::Physical(const Trial& trial, void* shared, CUmemAllocationHandleType type, size_t bytes)
    : trial_(trial), bytes_(bytes) {
  TRY_CUDA(trial, cuMemImportFromShareableHandle, &handle_, shared, type);
}

Physical::~Physical() { trial_.driver.cuMemRelease(handle_); }

Mapping::Mapping(const Trial& trial, size_t bytes) : trial_(trial), bytes_(bytes) {
  TRY_CUDA(trial, cuMemAddressReserve, &address_, bytes_, bytes_, 0, 0);
}

// Delegating makes the destructor run when a later step fails.
Mapping::Mapping(const Trial& trial, CUmemGenericAllocationHandle handle, size_t bytes, int gpu)
    : Mapping(trial, bytes) {
  TRY_CUDA(trial, cuMemMap, address_, bytes_, 0, handle, 0);
  mapped_ = true;
  Allow({CU_MEM_LOCATION_TYPE_DEVICE, gpu});
}

Mapping::~Mapping() {
  if (mapped_) trial_.driver.cuMemUnmap(address_, bytes_);
  trial_.driver.cuMemAddressFree(address_, bytes_);
}

void Mapping::Allow(CUmemLocation location) const {
  const CUmemAccessDesc access{location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  TRY_CUDA(trial_, cuMemSetAccess, address_, bytes_, &access, 1);
}

}  // namespace nccl_gate
