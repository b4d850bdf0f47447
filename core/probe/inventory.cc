#include "core/probe/inventory.h"

namespace nccl_gate {
namespace {

Gpu ReadGpu(const Driver& driver, int index, int cuda_version) {
  const auto read = [&](CUdevice_attribute attribute) {
    return Attribute(driver, attribute, index);
  };
  char name[128] = {};
  driver.cuDeviceGetName(name, sizeof name - 1, index);
  Gpu gpu{.name = name,
          .architecture = read(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) * 10 +
                          read(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
          .multicast_claimed = read(CU_DEVICE_ATTRIBUTE_MULTICAST_SUPPORTED) != 0,
          .rdma_with_vmm = read(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED) != 0,
          .busy = read(CU_DEVICE_ATTRIBUTE_COMPUTE_MODE) != CU_COMPUTEMODE_DEFAULT};
  char bus_id[32] = {};
  driver.cuDeviceGetPCIBusId(bus_id, sizeof bus_id - 1, index);
  gpu.bus_id = bus_id;
  gpu.uuid = driver.UuidOf(index);
  for (size_t i = 0; i < kGpuFeatureCount; ++i) {
    gpu.features[i].claimed =
        read(kGpuFeatures[i].attribute) != 0 && cuda_version >= kGpuFeatures[i].since_cuda;
  }
  return gpu;
}

bool CanAccess(const Driver& driver, int from, int to) {
  int can = 0;
  return driver.cuDeviceCanAccessPeer(&can, from, to) == CUDA_SUCCESS && can != 0;
}

}  // namespace

int Attribute(const Driver& driver, CUdevice_attribute attribute, int gpu) {
  int value = 0;
  return driver.cuDeviceGetAttribute(&value, attribute, gpu) == CUDA_SUCCESS ? value : 0;
}

Outcome Refusal(const Driver& driver, const char* call, CUresult error) {
  return {State::kBroken, Failure::kRefused, call, error, driver.ErrorText(error)};
}

Outcome MissingDriver(const absl::Status& error) {
  return {State::kBroken, Failure::kRefused, "dlopen", 0, std::string(error.message())};
}

Machine ReadInventory(const Driver& driver) {
  Machine machine;
  driver.cuDriverGetVersion(&machine.driver_cuda_version);
  if (const CUresult error = driver.cuInit(0); error != CUDA_SUCCESS) {
    machine.driver = Refusal(driver, "cuInit", error);
    if (error == CUDA_ERROR_OUT_OF_MEMORY || error == CUDA_ERROR_DEVICE_UNAVAILABLE) {
      machine.driver.state = State::kUnknown;
    }
    return machine;
  }
  int count = 0;
  if (const CUresult error = driver.cuDeviceGetCount(&count); error != CUDA_SUCCESS || count == 0) {
    machine.driver =
        Refusal(driver, "cuDeviceGetCount", error == CUDA_SUCCESS ? CUDA_ERROR_NO_DEVICE : error);
    return machine;
  }
  machine.driver = Outcome::Works();
  // A CUdevice is its ordinal.
  for (int gpu = 0; gpu < count; ++gpu) {
    machine.gpus.push_back(ReadGpu(driver, gpu, machine.driver_cuda_version));
    for (int peer = 0; peer < gpu; ++peer) {
      const bool claimed = CanAccess(driver, gpu, peer) && CanAccess(driver, peer, gpu);
      machine.links.push_back({.first = peer, .second = gpu, .p2p = {.claimed = claimed}});
    }
  }
  return machine;
}

}  // namespace nccl_gate
