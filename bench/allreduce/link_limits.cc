// Prints, as JSON, what bounds an all-reduce through host memory on GPU 0: the microseconds of an
// empty kernel in a graph and of handing one slot to another block, and the link's bandwidth.

#include <algorithm>
#include <cstdio>

#include "cli/ranks/captured_work.h"
#include "cli/ranks/rank.h"
#include "collectives/engine/exchange.h"

namespace nccl_gate::allreduce {

extern const char kLinkKernels[];

namespace {

constexpr unsigned kStreamedSlots = 16384;

class Link {
 public:
  Link() {
    CUcontext context = nullptr;
    ThrowIfFailed(NCCL_GATE_CHECKED(driver_, cuInit, 0));
    ThrowIfFailed(NCCL_GATE_CHECKED(driver_, cuDevicePrimaryCtxRetain, &context, 0));
    ThrowIfFailed(NCCL_GATE_CHECKED(driver_, cuCtxSetCurrent, context));
    ThrowIfFailed(NCCL_GATE_CHECKED(driver_, cuStreamCreate, &stream_, CU_STREAM_NON_BLOCKING));
    ThrowIfFailed(NCCL_GATE_CHECKED(driver_, cuModuleLoadData, &module_, kLinkKernels));
    constexpr size_t kBytes = size_t{2} * kStreamedSlots * kSlotBytes;
    memory_ = ValueOrThrow(Exchange::Map(Exchange::NewFile(kBytes).get(), kBytes, 0));
    ThrowIfFailed(NCCL_GATE_CHECKED(driver_, cuMemHostRegister, memory_->memory(), kBytes,
                                    CU_MEMHOSTREGISTER_DEVICEMAP));
    ThrowIfFailed(
        NCCL_GATE_CHECKED(driver_, cuMemHostGetDevicePointer, &host_, memory_->memory(), 0));
  }

  // The median microseconds of one launch, among `launches` in a graph.
  double Time(const char* name, unsigned blocks, unsigned warps, int launches, unsigned count,
              unsigned option) {
    CUfunction kernel = nullptr;
    ThrowIfFailed(NCCL_GATE_CHECKED(driver_, cuModuleGetFunction, &kernel, module_, name));
    const CapturedWork graph(driver_, stream_, [&] {
      void* parameters[] = {&host_, &count, &option};
      for (int launch = 0; launch < launches; ++launch) {
        ThrowIfFailed(NCCL_GATE_CHECKED(driver_, cuLaunchKernel, kernel, blocks, 1, 1,
                                        warps * kLanes, 1, 1, 0, stream_, parameters, nullptr));
      }
    });
    std::array<double, 9> times = {};
    for (double& time : times) {
      const Clock::time_point start = Clock::now();
      graph.Launch(stream_);
      ThrowIfFailed(NCCL_GATE_CHECKED(driver_, cuStreamSynchronize, stream_));
      time = std::chrono::duration<double, std::micro>(Clock::now() - start).count() / launches;
    }
    std::sort(times.begin(), times.end());
    return times[times.size() / 2];
  }

  // In each direction that is used, with the best of a few grids.
  double GigabytesPerSecond(unsigned directions) {
    double best = 0;
    for (const unsigned blocks : {16, 64, 128})
      best = std::max(best, 1e-3 * kStreamedSlots * kSlotBytes /
                                Time("Stream", blocks, 8, 8, kStreamedSlots, directions));
    return best;
  }

 private:
  const Driver driver_ = ValueOrThrow(Driver::Load());
  CUstream stream_ = nullptr;
  CUmodule module_ = nullptr;
  std::unique_ptr<Exchange> memory_;
  CUdeviceptr host_ = 0;
};

}  // namespace
}  // namespace nccl_gate::allreduce

int main() try {
  constexpr unsigned kTurns = 1000;
  nccl_gate::allreduce::Link link;
  std::printf("{\"launch\": %.2f, ", link.Time("Nothing", 1, 1, 100, 0, 0));
  std::printf("\"handover\": %.2f, ",
              link.Time("PassBackAndForth", 2, 1, 1, kTurns, 1) / (2 * kTurns));
  std::printf("\"read\": %.1f, ", link.GigabytesPerSecond(1));
  std::printf("\"write\": %.1f, ", link.GigabytesPerSecond(2));
  std::printf("\"both\": %.1f}\n", link.GigabytesPerSecond(3));
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
