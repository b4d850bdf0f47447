#pragma once

#include <cuda.h>

#include <string>

#include "absl/status/statusor.h"

namespace nccl_gate {

// Every CUDA driver function that this project calls.
// clang-format off
#define NCCL_GATE_DRIVER_CALLS(X) \
  X(cuInit) X(cuDriverGetVersion) X(cuGetErrorString) X(cuDeviceGetCount) X(cuDeviceGetName) \
  X(cuDeviceGetAttribute) X(cuDeviceGetPCIBusId) X(cuDeviceCanAccessPeer) \
  X(cuDevicePrimaryCtxRetain) X(cuCtxGetCurrent) X(cuCtxSetCurrent) \
  X(cuCtxGetDevice) X(cuCtxGetId) X(cuCtxSynchronize) X(cuCtxEnablePeerAccess) X(cuMemAlloc) \
  X(cuMemFree) X(cuMemGetInfo) X(cuMemsetD32) X(cuMemcpyDtoH) X(cuMemcpyHtoD) \
  X(cuMemHostRegister) X(cuMemHostUnregister) X(cuMemHostGetDevicePointer) X(cuMemPoolCreate) \
  X(cuMemPoolSetAttribute) X(cuMemPoolDestroy) X(cuMemAllocFromPoolAsync) X(cuMemFreeAsync) \
  X(cuMemGetAllocationGranularity) X(cuMemCreate) X(cuMemRelease) X(cuMemAddressReserve) \
  X(cuMemAddressFree) X(cuMemMap) X(cuMemUnmap) X(cuMemSetAccess) \
  X(cuMemExportToShareableHandle) X(cuMemImportFromShareableHandle) X(cuIpcGetMemHandle) \
  X(cuIpcOpenMemHandle) X(cuIpcCloseMemHandle) X(cuMulticastGetGranularity) X(cuMulticastCreate) \
  X(cuMulticastAddDevice) X(cuMulticastBindMem) X(cuMulticastUnbind) X(cuModuleLoadData) \
  X(cuModuleGetFunction) X(cuModuleUnload) X(cuLaunchKernel) X(cuStreamCreate) \
  X(cuStreamDestroy) X(cuStreamSynchronize) X(cuStreamQuery) X(cuStreamWaitEvent) \
  X(cuStreamIsCapturing) X(cuThreadExchangeStreamCaptureMode) X(cuStreamBeginCapture) \
  X(cuStreamEndCapture) X(cuGraphInstantiateWithFlags) X(cuGraphLaunch) X(cuGraphDestroy) \
  X(cuGraphExecDestroy) X(cuEventCreate) X(cuEventRecord) X(cuEventQuery) X(cuEventDestroy)
// clang-format on

// The CUDA driver, opened at run time. It stays loaded. Loading makes no CUDA call, and a function
// that the driver lacks returns CUDA_ERROR_NOT_SUPPORTED.
struct Driver {
  static constexpr const char* kSoname = "libcuda.so.1";

  static absl::StatusOr<Driver> Load(const std::string& library = kSoname);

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
