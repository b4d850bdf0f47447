#include <fcntl.h>
#include <sys/mman.h>

#include "absl/cleanup/cleanup.h"
#include "core/base/file.h"
#include "core/base/unique_fd.h"
#include "core/probe/trials.h"
#include "core/probe/virtual_memory.h"

namespace nccl_gate {

void TryPools(const Trial& trial) {
  const CUmemPoolProps properties{.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                                  .handleTypes = CU_MEM_HANDLE_TYPE_NONE,
                                  .location = {CU_MEM_LOCATION_TYPE_DEVICE, trial.request().gpu}};
  CUmemoryPool pool = nullptr;
  TRY_CUDA(trial, cuMemPoolCreate, &pool, &properties);
  absl::Cleanup destroy = [&] { trial.driver().cuMemPoolDestroy(pool); };
  cuuint64_t keep_everything = ~cuuint64_t{0};
  TRY_CUDA(trial, cuMemPoolSetAttribute, pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &keep_everything);
  if (trial.request().with_context) {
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
  const int gpu = trial.request().gpu;
  const Physical memory(trial, DeviceMemory(trial, gpu, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR));
  const Mapping mapping(trial, memory, gpu);
  if (trial.request().with_context) trial.Expect(mapping.address(), trial.Fill(mapping.address()));
}

void TryFabricHandles(const Trial& trial) {
  const Physical memory(trial, DeviceMemory(trial, trial.request().gpu, CU_MEM_HANDLE_TYPE_FABRIC));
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
  const absl::Cleanup unregister = [&] { trial.driver().cuMemHostUnregister(segment); };
  CUdeviceptr on_device = 0;
  TRY_CUDA(trial, cuMemHostGetDevicePointer, &on_device, segment, 0);
  Trial::ExpectOnHost(segment, trial.Fill(on_device));
}

}  // namespace nccl_gate
