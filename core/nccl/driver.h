#pragma once

#include <cuda.h>
#include <dlfcn.h>

#include <string>

#include "absl/status/statusor.h"

namespace nccl_gate {

// The driver functions that are members of Driver.
// clang-format off
#define NCCL_GATE_DRIVER_CALLS(X) \
  X(cuInit) X(cuDriverGetVersion) X(cuGetErrorString) X(cuDeviceGetCount) X(cuDeviceGetName) \
  X(cuDeviceGetAttribute) X(cuDeviceGetPCIBusId) X(cuDeviceGetUuid) \
  X(cuDeviceCanAccessPeer) \
  X(cuDevicePrimaryCtxRetain) X(cuCtxGetCurrent) X(cuCtxSetCurrent) X(cuCtxGetDevice) \
  X(cuCtxGetId) X(cuCtxSynchronize) X(cuCtxEnablePeerAccess) X(cuMemAlloc) X(cuMemFree) \
  X(cuMemGetInfo) X(cuMemsetD32) X(cuMemcpyDtoH) X(cuMemcpyHtoD) X(cuMemHostUnregister) \
  X(cuMemPoolCreate) X(cuMemPoolDestroy) X(cuMemCreate) X(cuMemRelease) X(cuMemAddressFree) \
  X(cuMemUnmap) X(cuIpcCloseMemHandle) X(cuMulticastUnbind) X(cuStreamCreate) \
  X(cuStreamSynchronize) X(cuStreamQuery) X(cuStreamWaitEvent) X(cuStreamIsCapturing) \
  X(cuThreadExchangeStreamCaptureMode) X(cuStreamBeginCapture) X(cuStreamEndCapture) \
  X(cuGraphInstantiateWithFlags) X(cuGraphLaunch) X(cuGraphDestroy) X(cuGraphExecDestroy) \
  X(cuEventCreate) X(cuEventRecord) X(cuEventQuery) X(cuEventDestroy)
// clang-format on

// Looks any driver function up. Two steps, so that cuda.h first turns cuMemAlloc into
// cuMemAlloc_v2.
#define NCCL_GATE_DRIVER_CALL(driver, name) (driver).Find<decltype(::name)>(NCCL_GATE_QUOTE(name))
#define NCCL_GATE_QUOTE(name) #name
// Looks it up, calls it and gives a Status.
#define NCCL_GATE_CHECKED(driver, name, ...) \
  (driver).Check(NCCL_GATE_DRIVER_CALL(driver, name)(__VA_ARGS__), #name)

// The CUDA driver, opened at run time. It stays loaded. Loading makes no CUDA call, and a function
// that the driver lacks returns CUDA_ERROR_NOT_SUPPORTED.
struct Driver {
  static constexpr const char* kSoname = "libcuda.so.1";

  static absl::StatusOr<Driver> Load(const std::string& library = kSoname);

  template <typename Function>
  Function* Find(const char* symbol) const {
    if (void* function = dlsym(handle, symbol)) return reinterpret_cast<Function*>(function);
    return [](auto...) { return CUDA_ERROR_NOT_SUPPORTED; };
  }

  std::string UuidOf(CUdevice gpu) const;
  std::string ErrorText(CUresult result) const;
  // OK, or "CALL: the driver's text for the result".
  absl::Status Check(CUresult result, const char* call) const;

  void* handle = nullptr;
// NOLINTNEXTLINE(bugprone-macro-parentheses): a declarator
#define NCCL_GATE_MEMBER(name) decltype(&::name) name = nullptr;
  NCCL_GATE_DRIVER_CALLS(NCCL_GATE_MEMBER)
#undef NCCL_GATE_MEMBER
};

}  // namespace nccl_gate
