#include "core/repair/device_heap.h"

#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "core/base/text.h"

namespace nccl_gate {
namespace {

// Doubling keeps the chunks few; the cap keeps the last one from being mostly waste.
constexpr size_t kSmallestChunk = 2 * kMiB;
constexpr size_t kLargestStep = 32 * kMiB;

// cuMemAlloc and cuEventQuery would otherwise spoil a graph that any thread is capturing.
auto RelaxCapture(const Driver& driver) {
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  driver.cuThreadExchangeStreamCaptureMode(&mode);
  return absl::Cleanup(
      [&driver, mode]() mutable { driver.cuThreadExchangeStreamCaptureMode(&mode); });
}

}  // namespace

void DeviceHeap::ReclaimFinished() {
  std::erase_if(pending_, [&](const Pending& block) {
    if (driver_.cuEventQuery(block.reached) != CUDA_SUCCESS) return false;
    driver_.cuEventDestroy(block.reached);
    if (blocks_.IsAllocated(block.address)) blocks_.Free(block.address);
    return true;
  });
}

bool DeviceHeap::IsCapturing(CUstream stream) const {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  return driver_.cuStreamIsCapturing(stream, &status) != CUDA_SUCCESS ||
         status != CU_STREAM_CAPTURE_STATUS_NONE;
}

CUresult DeviceHeap::Allocate(size_t bytes, CUstream stream, CUdeviceptr& address) {
  if (bytes > SIZE_MAX / 2) return CUDA_ERROR_OUT_OF_MEMORY;
  const auto restore_capture_mode = RelaxCapture(driver_);
  std::unique_lock lock(mutex_);
  ReclaimFinished();
  std::optional<uint64_t> block = blocks_.Allocate(bytes);

  // What this stream freed is safe for it to use at once. But it must not become free for others,
  // so such a block is handed over whole.
  if (!block && !IsCapturing(stream)) {
    const auto own = std::ranges::find_if(pending_, [&](const Pending& freed) {
      return freed.stream == stream && blocks_.SizeOf(freed.address) >= bytes;
    });
    // The wait is for the case that the handle now names another stream.
    if (own != pending_.end() &&
        driver_.cuStreamWaitEvent(stream, own->reached, 0) == CUDA_SUCCESS) {
      block = own->address;
      driver_.cuEventDestroy(own->reached);
      pending_.erase(own);
    }
  }

  if (!block) {
    const size_t chunk_bytes =
        std::max(BlockAllocator::Rounded(bytes),
                 std::clamp(blocks_.capacity(), kSmallestChunk, kLargestStep));
    CUdeviceptr chunk = 0;
    // Frees must not wait for the driver.
    lock.unlock();
    if (const CUresult error = driver_.cuMemAlloc(&chunk, chunk_bytes); error != CUDA_SUCCESS) {
      return error;
    }
    lock.lock();
    blocks_.AddChunk(chunk, chunk_bytes);
    block = blocks_.Allocate(bytes);
  }
  address = block.value_or(0);
  return CUDA_SUCCESS;
}

bool DeviceHeap::Free(CUdeviceptr address) {
  const std::lock_guard lock(mutex_);
  if (!blocks_.IsAllocated(address)) return false;
  blocks_.Free(address);
  return true;
}

bool DeviceHeap::FreeAfter(CUdeviceptr address, CUstream stream) {
  const std::lock_guard lock(mutex_);
  if (!blocks_.IsAllocated(address)) return false;
  const auto restore_capture_mode = RelaxCapture(driver_);
  // A graph may use the block at any later replay, so it can never be reused.
  if (IsCapturing(stream)) return true;

  CUcontext previous = nullptr;
  driver_.cuCtxGetCurrent(&previous);
  driver_.cuCtxSetCurrent(context_);
  CUevent reached = nullptr;
  if (driver_.cuEventCreate(&reached, CU_EVENT_DISABLE_TIMING) == CUDA_SUCCESS) {
    if (driver_.cuEventRecord(reached, stream) == CUDA_SUCCESS) {
      pending_.push_back({address, stream, reached});
    } else {
      driver_.cuEventDestroy(reached);
    }
  }
  driver_.cuCtxSetCurrent(previous);
  return true;
}

}  // namespace nccl_gate
