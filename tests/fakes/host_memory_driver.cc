// The driver calls of programs that run collectives, for three GPUs whose memory is the host's.
//
//   REGISTER_FAULT=1   cuMemHostRegister fails

#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <vector>

#include "tests/fakes/host_memory_stream.h"

namespace {

std::mutex blocks_mutex;
auto& allocations = *new std::map<CUdeviceptr, std::vector<char>>;

}  // namespace

CUresult cuInit(unsigned) { return CUDA_SUCCESS; }
CUresult cuDevicePrimaryCtxRetain(CUcontext*, CUdevice) { return CUDA_SUCCESS; }
CUresult cuCtxSetCurrent(CUcontext) { return CUDA_SUCCESS; }
CUresult cuCtxSynchronize() { return CUDA_SUCCESS; }

CUresult cuDeviceGetCount(int* count) {
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  *count = visible == nullptr ? 3 : static_cast<int>(std::strlen(visible) + 1) / 2;
  return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  std::vector<char> block(bytes);
  *address = reinterpret_cast<CUdeviceptr>(block.data());
  const std::lock_guard lock(blocks_mutex);
  allocations[*address] = std::move(block);
  return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr address) {
  const std::lock_guard lock(blocks_mutex);
  return allocations.erase(address) == 1 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemGetInfo(size_t* free, size_t* total) {
  const std::lock_guard lock(blocks_mutex);
  *free = *total = size_t{80} << 30;
  for (const auto& [address, block] : allocations) *free -= block.size();
  return CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void** memory, size_t bytes, unsigned) {
  CUdeviceptr address = 0;
  const CUresult result = cuMemAlloc(&address, bytes);
  *memory = reinterpret_cast<void*>(address);
  return result;
}

CUresult cuMemHostRegister(void*, size_t, unsigned) {
  return std::getenv("REGISTER_FAULT") == nullptr ? CUDA_SUCCESS : CUDA_ERROR_NOT_SUPPORTED;
}
CUresult cuMemHostUnregister(void*) { return CUDA_SUCCESS; }
CUresult cuMemHostGetDevicePointer(CUdeviceptr* address, void* memory, unsigned) {
  *address = reinterpret_cast<CUdeviceptr>(memory);
  return CUDA_SUCCESS;
}

CUresult cuMemsetD32Async(CUdeviceptr address, unsigned value, size_t count, CUstream stream) {
  hostMemoryEnqueue(stream,
                    [=] { std::fill_n(reinterpret_cast<unsigned*>(address), count, value); });
  return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes, CUstream stream) {
  hostMemoryEnqueue(stream, [=] { std::memcpy(reinterpret_cast<void*>(to), from, bytes); });
  return CUDA_SUCCESS;
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes, CUstream stream) {
  hostMemoryEnqueue(stream, [=] { std::memcpy(to, reinterpret_cast<const void*>(from), bytes); });
  return CUDA_SUCCESS;
}

CUresult cuMemsetD32(CUdeviceptr address, unsigned value, size_t count) {
  return cuMemsetD32Async(address, value, count, nullptr);
}
CUresult cuMemcpyHtoD(CUdeviceptr to, const void* from, size_t bytes) {
  return cuMemcpyHtoDAsync(to, from, bytes, nullptr);
}
CUresult cuMemcpyDtoH(void* to, CUdeviceptr from, size_t bytes) {
  return cuMemcpyDtoHAsync(to, from, bytes, nullptr);
}
