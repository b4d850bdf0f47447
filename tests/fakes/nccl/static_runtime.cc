#include "tests/fakes/nccl/static_runtime.h"

#include <dlfcn.h>

namespace nccl_gate::test {
namespace {

DriverTable table;

bool FillTable() {
  void* driver = dlopen("libcuda.so.1", RTLD_NOW);
  if (driver == nullptr) return false;
  auto lookup = reinterpret_cast<decltype(&cuGetProcAddress)>(dlsym(driver, "cuGetProcAddress_v2"));
  if (lookup == nullptr) return false;
  const auto find = [&](const char* name, auto& slot) {
    return lookup(name, reinterpret_cast<void**>(&slot), 12000, 0, nullptr) == CUDA_SUCCESS;
  };
  return find("cuGetProcAddress", lookup) && find("cuInit", table.init) &&
         find("cuDeviceGet", table.get_device) && find("cuCtxGetDevice", table.current_device) &&
         find("cuDevicePrimaryCtxRetain", table.retain_context) &&
         find("cuCtxSetCurrent", table.set_context) &&
         find("cuDeviceGetAttribute", table.attribute) &&
         find("cuMemPoolCreate", table.create_pool) &&
         find("cuMemPoolSetAttribute", table.set_pool_attribute) &&
         find("cuMemPoolDestroy", table.destroy_pool) &&
         find("cuMemAllocFromPoolAsync", table.allocate_from_pool) &&
         find("cuMemFreeAsync", table.free_async) && find("cuMemFree", table.free) &&
         find("cuMemCreate", table.create) && find("cuMemRelease", table.release) &&
         table.init(0) == CUDA_SUCCESS;
}

}  // namespace

const DriverTable* StartRuntime() {
  static const bool started = FillTable();
  return started ? &table : nullptr;
}

Enqueue* HostMemoryEnqueue() {
  static void* const driver = dlopen("libcuda.so.1", RTLD_NOW);
  static void* const function = driver == nullptr ? nullptr : dlsym(driver, "hostMemoryEnqueue");
  return reinterpret_cast<Enqueue*>(function);
}

}  // namespace nccl_gate::test
