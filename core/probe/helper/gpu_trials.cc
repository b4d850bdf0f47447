// The trials of one GPU's features. Without a context they stop before touching the memory.

#include <fcntl.h>
#include <sys/mman.h>

#include "absl/cleanup/cleanup.h"
#include "core/base/file.h"
#include "core/base/unique_fd.h"
#include "core/probe/helper/importer.h"
#include "core/probe/helper/trials.h"
#include "core/probe/helper/virtual_memory.h"

namespace nccl_gate {
namespace {

void TryPools(const Trial& trial) {
  const CUmemPoolProps properties{.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                                  .handleTypes = CU_MEM_HANDLE_TYPE_NONE,
                                  .location = {CU_MEM_LOCATION_TYPE_DEVICE, trial.request.gpu}};
  CUmemoryPool pool = nullptr;
  TRY_CUDA(trial, cuMemPoolCreate, &pool, &properties);
  absl::Cleanup destroy = [&] { trial.driver.cuMemPoolDestroy(pool); };
  cuuint64_t keep_everything = ~cuuint64_t{0};
  TRY_CUDA(trial, cuMemPoolSetAttribute, pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &keep_everything);
  if (trial.request.with_context) {
    CUdeviceptr memory = 0;
    TRY_CUDA(trial, cuMemAllocFromPoolAsync, &memory, kTrialBytes, pool, nullptr);
    trial.Expect(memory, trial.Fill(memory));
    TRY_CUDA(trial, cuMemFreeAsync, memory, nullptr);
    TRY_CUDA(trial, cuCtxSynchronize);
  }
  std::move(destroy).Cancel();
  TRY_CUDA(trial, cuMemPoolDestroy, pool);
}

void TryVmm(const Trial& trial) {
  const int gpu = trial.request.gpu;
  const Physical memory(trial, DeviceMemory(trial, gpu, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR));
  const Mapping mapping(trial, memory, gpu);
  if (trial.request.with_context) trial.Expect(mapping.address(), trial.Fill(mapping.address()));
}

void TryFabricHandles(const Trial& trial) {
  const Physical memory(trial, DeviceMemory(trial, trial.request.gpu, CU_MEM_HANDLE_TYPE_FABRIC));
  CUmemFabricHandle shared{};
  TRY_CUDA(trial, cuMemExportToShareableHandle, &shared, memory.handle(), CU_MEM_HANDLE_TYPE_FABRIC,
           0);
  const Physical imported(trial, &shared, CU_MEM_HANDLE_TYPE_FABRIC, memory.bytes());
}

void TryPinnedShm(const Trial& trial) {
  // The receiving side of one SHM link. A memfd is the same kind of memory as a file in /dev/shm,
  // and takes no room from the job there.
  constexpr size_t kSegmentBytes = 9'637'892;
  const UniqueFd file(memfd_create("nccl-gate-trial", MFD_CLOEXEC));
  void* segment = MAP_FAILED;
  if (file && fallocate(file.get(), 0, 0, kSegmentBytes) == 0) {
    segment = mmap(nullptr, kSegmentBytes, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  }
  if (segment == MAP_FAILED) {
    throw TrialEnded(Outcome::Unknown(std::string(ErrnoError("shared memory").message())));
  }
  const absl::Cleanup unmap = [&] { munmap(segment, kSegmentBytes); };
  TRY_CUDA(trial, cuMemHostRegister, segment, kSegmentBytes,
           CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP);
  const absl::Cleanup unregister = [&] { trial.driver.cuMemHostUnregister(segment); };
  CUdeviceptr on_device = 0;
  TRY_CUDA(trial, cuMemHostGetDevicePointer, &on_device, segment, 0);
  Trial::ExpectOnHost(segment, trial.Fill(on_device));
}

void ShareByDescriptor(const Trial& trial, const Physical& memory, uint32_t pattern) {
  int fd = -1;
  TRY_CUDA(trial, cuMemExportToShareableHandle, &fd, memory.handle(),
           CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0);
  const UniqueFd exported(fd);
  SendOffer(trial, {trial.request, pattern, memory.bytes()}, fd);
  AwaitImporter(trial);
}

void TryFdHandles(const Trial& trial) {
  const int gpu = trial.request.gpu;
  const Physical memory(trial, DeviceMemory(trial, gpu, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR));
  const Mapping mapping(trial, memory, gpu);
  ShareByDescriptor(trial, memory, trial.request.with_context ? trial.Fill(mapping.address()) : 0);
}

void TryHostMemory(const Trial& trial) {
  const CUmemAllocationProp properties = HostMemory(trial, trial.request.gpu);
  const Physical memory(trial, properties);
  const Mapping mapping(trial, memory, trial.request.gpu);
  mapping.Allow(properties.location);
  uint32_t pattern = 0;
  if (trial.request.with_context) {
    pattern = trial.Fill(mapping.address());
    Trial::ExpectOnHost(reinterpret_cast<const void*>(mapping.address()), pattern);
  }
  ShareByDescriptor(trial, memory, pattern);
}

void TryLegacyIpc(const Trial& trial) {
  const DeviceBuffer buffer(trial);
  Offer offer{trial.request, trial.Fill(buffer.address())};
  TRY_CUDA(trial, cuIpcGetMemHandle, &offer.ipc_handle, buffer.address());
  SendOffer(trial, offer);
  AwaitImporter(trial);
}

// In the order of kGpuFeatures.
constexpr void (*kFeatureTrials[])(const Trial&) = {
    TryPools, TryVmm, TryFdHandles, TryHostMemory, TryLegacyIpc, TryPinnedShm, TryFabricHandles};
static_assert(std::size(kFeatureTrials) == kGpuFeatureCount);

}  // namespace

void TryGpuFeature(const Trial& trial) {
  kFeatureTrials[static_cast<int>(trial.request.kind)](trial);
}

void TryControl(const Trial& trial) {
  // Sent first, so that the two contexts are created side by side.
  SendOffer(trial, {trial.request});
  const Outcome own = Attempt([&] {
    trial.Enter(trial.request.gpu);
    const DeviceBuffer buffer(trial);
    trial.Expect(buffer.address(), trial.Fill(buffer.address()));
  });
  AwaitImporter(trial);
  if (!own.works()) throw TrialEnded(own);
}

}  // namespace nccl_gate
