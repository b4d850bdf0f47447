#include "core/repair/device_heap.h"

#include <gtest/gtest.h>

#include <atomic>
#include <thread>

#include "core/base/text.h"

namespace nccl_gate {
namespace {

constexpr size_t kWholeChunk = 2 * kMiB;
CUstream_st* const kStream = reinterpret_cast<CUstream>(0x10);
CUstream_st* const kOtherStream = reinterpret_cast<CUstream>(0x20);

// What the scripted driver has seen, and is to answer.
struct Script {
  std::atomic<size_t> allocated = 0;
  std::atomic<int> live_events = 0;
  bool streams_are_idle = true;
  bool is_capturing = false;
  bool is_full = false;
  int waits = 0;
};
Script* script;
thread_local CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

// cuMemFree stays null: the heap must never call it.
Driver ScriptedDriver() {
  Driver driver;
  driver.cuThreadExchangeStreamCaptureMode = [](CUstreamCaptureMode* mode) {
    std::swap(*mode, capture_mode);
    return CUDA_SUCCESS;
  };
  driver.cuMemAlloc = [](CUdeviceptr* address, size_t bytes) {
    EXPECT_EQ(capture_mode, CU_STREAM_CAPTURE_MODE_RELAXED);
    if (script->is_full) return CUDA_ERROR_OUT_OF_MEMORY;
    *address = kGiB + script->allocated.fetch_add(bytes);
    return CUDA_SUCCESS;
  };
  driver.cuStreamIsCapturing = [](CUstream, CUstreamCaptureStatus* status) {
    if (script->is_capturing) *status = CU_STREAM_CAPTURE_STATUS_ACTIVE;
    return CUDA_SUCCESS;
  };
  driver.cuEventQuery = [](CUevent) {
    return script->streams_are_idle ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
  };
  driver.cuEventCreate = [](CUevent*, unsigned) { return ++script->live_events, CUDA_SUCCESS; };
  driver.cuEventDestroy = [](CUevent) { return --script->live_events, CUDA_SUCCESS; };
  driver.cuStreamWaitEvent = [](CUstream, CUevent, unsigned) {
    return ++script->waits, CUDA_SUCCESS;
  };
  driver.cuEventRecord = [](CUevent, CUstream) { return CUDA_SUCCESS; };
  driver.cuCtxGetCurrent = [](CUcontext*) { return CUDA_SUCCESS; };
  driver.cuCtxSetCurrent = [](CUcontext) { return CUDA_SUCCESS; };
  return driver;
}

class Heap : public ::testing::Test {
 protected:
  Heap() { script = &own_script; }

  CUdeviceptr Allocate(size_t bytes, CUstream stream = kStream) {
    CUdeviceptr address = 0;
    EXPECT_EQ(heap.Allocate(bytes, stream, address), CUDA_SUCCESS);
    EXPECT_EQ(capture_mode, CU_STREAM_CAPTURE_MODE_GLOBAL);
    return address;
  }

  Script own_script;
  Driver driver = ScriptedDriver();
  DeviceHeap heap{driver, nullptr};
};

TEST_F(Heap, AnotherStreamGetsABlockOnlyOnceItsFreeIsReached) {
  const CUdeviceptr block = Allocate(kWholeChunk);
  script->streams_are_idle = false;
  ASSERT_TRUE(heap.FreeAfter(block, kStream));
  EXPECT_NE(Allocate(kWholeChunk, kOtherStream), block);
  script->streams_are_idle = true;
  EXPECT_EQ(Allocate(kWholeChunk, kOtherStream), block);
  EXPECT_EQ(script->live_events, 0);
}

TEST_F(Heap, AStalledStreamReusesItsOwnBlocks) {
  script->streams_are_idle = false;
  for (int i = 0; i < 100; ++i) heap.FreeAfter(Allocate(kWholeChunk), kStream);
  EXPECT_EQ(script->allocated, kWholeChunk);
  EXPECT_EQ(script->waits, 99);
}

TEST_F(Heap, ABlockFreedInsideACaptureIsNeverReused) {
  const CUdeviceptr block = Allocate(kWholeChunk);
  script->is_capturing = true;
  ASSERT_TRUE(heap.FreeAfter(block, kStream));
  script->is_capturing = false;
  EXPECT_NE(Allocate(kWholeChunk), block);
}

TEST_F(Heap, ForeignMemoryAndDriverErrorsPassThrough) {
  const CUdeviceptr block = Allocate(4096);
  EXPECT_FALSE(heap.Free(block + 512));
  EXPECT_FALSE(heap.FreeAfter(0, kStream));
  script->is_full = true;
  CUdeviceptr address = 0;
  EXPECT_EQ(heap.Allocate(kGiB, kStream, address), CUDA_ERROR_OUT_OF_MEMORY);
  EXPECT_EQ(heap.Allocate(SIZE_MAX, kStream, address), CUDA_ERROR_OUT_OF_MEMORY);
}

TEST_F(Heap, ChurnOnManyThreadsDoesNotGrowIt) {
  Allocate(1);
  {
    std::jthread threads[4];
    for (std::jthread& thread : threads) {
      thread = std::jthread([&] {
        for (size_t i = 1; i <= 3000; ++i) {
          const CUdeviceptr block = Allocate(i * 17);
          EXPECT_TRUE(i % 2 == 0 ? heap.Free(block) : heap.FreeAfter(block, kStream));
        }
      });
    }
  }
  EXPECT_EQ(script->allocated, kWholeChunk);
}

}  // namespace
}  // namespace nccl_gate
