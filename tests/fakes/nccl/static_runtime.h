#pragma once

#include <cuda.h>

#include <functional>

namespace nccl_gate::test {

// The stand-in's own static CUDA runtime: a table of driver functions in its data.
struct DriverTable {
  decltype(&::cuInit) init;
  decltype(&::cuDeviceGet) get_device;
  decltype(&::cuCtxGetDevice) current_device;
  decltype(&::cuDevicePrimaryCtxRetain) retain_context;
  decltype(&::cuCtxSetCurrent) set_context;
  decltype(&::cuDeviceGetAttribute) attribute;
  decltype(&::cuMemPoolCreate) create_pool;
  decltype(&::cuMemPoolSetAttribute) set_pool_attribute;
  decltype(&::cuMemPoolDestroy) destroy_pool;
  decltype(&::cuMemAllocFromPoolAsync) allocate_from_pool;
  decltype(&::cuMemFreeAsync) free_async;
  decltype(&::cuMemFree) free;
  decltype(&::cuMemCreate) create;
  decltype(&::cuMemRelease) release;
};

// Fills the table on first use, as the real runtime does. Null with no driver, and with the
// host-memory one, which has streams in place of pools.
const DriverTable* StartRuntime();

// Null with any other driver.
using Enqueue = void(CUstream, const std::function<void()>&);
Enqueue* HostMemoryEnqueue();

}  // namespace nccl_gate::test
