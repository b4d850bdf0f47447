#include <algorithm>
#include <deque>

#include "absl/cleanup/cleanup.h"
#include "core/probe/helper/trials.h"
#include "core/probe/helper/virtual_memory.h"

namespace nccl_gate {
namespace {

// NCCL's kernels store to the peer directly. A copy engine takes another route, and the driver
// may quietly stage a copy through the host, so only a kernel proves the link.
constexpr const char* kFillKernel = R"(
.version 6.0
.target sm_50
.address_size 64
.visible .entry fill(.param .u64 words, .param .u32 pattern) {
  .reg .u32 %block, %width, %thread, %index, %value;
  .reg .u64 %base, %address;
  ld.param.u64 %base, [words];
  ld.param.u32 %value, [pattern];
  mov.u32 %block, %ctaid.x;
  mov.u32 %width, %ntid.x;
  mov.u32 %thread, %tid.x;
  mad.lo.u32 %index, %block, %width, %thread;
  mad.wide.u32 %address, %index, 4, %base;
  st.u32 [%address], %value;
  ret;
}
)";

void WriteFromKernel(const Trial& trial, int writer, int owner) {
  CUcontext owner_context = trial.Enter(owner);
  const DeviceBuffer buffer(trial);
  uint32_t pattern = ~trial.Fill(buffer.address());

  trial.Enter(writer);
  if (writer != owner) {
    trial.Announce("cuCtxEnablePeerAccess");
    const CUresult enabled = trial.driver.cuCtxEnablePeerAccess(owner_context, 0);
    if (enabled != CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED) {
      trial.Check("cuCtxEnablePeerAccess", enabled);
    }
  }
  CUmodule module = nullptr;
  CUfunction fill = nullptr;
  TRY_CUDA(trial, cuModuleLoadData, &module, kFillKernel);
  TRY_CUDA(trial, cuModuleGetFunction, &fill, module, "fill");
  constexpr unsigned kThreads = 256;
  CUdeviceptr words = buffer.address();
  void* arguments[] = {&words, &pattern};
  TRY_CUDA(trial, cuLaunchKernel, fill, kTrialBytes / sizeof pattern / kThreads, 1, 1, kThreads, 1,
           1, 0, nullptr, arguments, nullptr);
  TRY_CUDA(trial, cuCtxSynchronize);
  TRY_CUDA(trial, cuModuleUnload, module);

  trial.Enter(owner);
  trial.Expect(buffer.address(), pattern);
}

}  // namespace

void TryKernelControl(const Trial& trial) {
  WriteFromKernel(trial, trial.request.gpu, trial.request.gpu);
}

void TryP2p(const Trial& trial) {
  WriteFromKernel(trial, trial.request.gpu, trial.request.other_gpu);
  WriteFromKernel(trial, trial.request.other_gpu, trial.request.gpu);
}

void TryMulticast(const Trial& trial) {
  const std::vector<int> gpus = trial.request.Gpus();
  CUmulticastObjectProp properties{.numDevices = static_cast<unsigned>(gpus.size()),
                                   .size = kTrialBytes,
                                   .handleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR};
  // NCCL's size may be hundreds of MiB, which a GPU that gets no context may not have to spare.
  size_t granularity = 0;
  TRY_CUDA(trial, cuMulticastGetGranularity, &granularity, &properties,
           trial.request.with_context ? CU_MULTICAST_GRANULARITY_RECOMMENDED
                                      : CU_MULTICAST_GRANULARITY_MINIMUM);
  properties.size = std::max(properties.size, granularity);
  CUmemGenericAllocationHandle group = 0;
  TRY_CUDA(trial, cuMulticastCreate, &group, &properties);
  const absl::Cleanup release = [&] { trial.driver.cuMemRelease(group); };
  // A bind waits until every device has been added.
  for (const int gpu : gpus) TRY_CUDA(trial, cuMulticastAddDevice, group, gpu);

  std::deque<Physical> memory;
  size_t bound = 0;
  const absl::Cleanup unbind = [&] {
    while (bound > 0) trial.driver.cuMulticastUnbind(group, gpus[--bound], 0, properties.size);
  };
  for (; bound < gpus.size(); ++bound) {
    if (trial.request.with_context) trial.Enter(gpus[bound]);
    memory.emplace_back(trial,
                        DeviceMemory(trial, gpus[bound], CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR),
                        properties.size);
    TRY_CUDA(trial, cuMulticastBindMem, group, 0, memory.back().handle(), 0, properties.size, 0);
  }
  const Mapping mapping(trial, group, properties.size, gpus.back());
}

}  // namespace nccl_gate
