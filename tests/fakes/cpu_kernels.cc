// The host-memory driver's modules: whatever the PTX, the host all-reduce's kernels on the CPU.
//
//   KERNEL_FAULT=last-word   a slot counts as whole once its last word has come
//   KERNEL_FAULT=hasty       a pipeline takes every flag to have come
//   KERNEL_FAULT=coded       rank 1 gets one wrong bit in every coded sum
//   KERNEL_FAULT=wrong       rank 1 gets one wrong bit in every sum
//   KERNEL_FAULT=rarely      the same, but only in place and off alignment, and not at the start
//   KERNEL_FAULT=silent      rank 1's kernels do nothing
//   KERNEL_FAULT=racing      a stream's first launch fails while that of another is under way

#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop

#include <atomic>
#include <cstdlib>
#include <string>
#include <thread>
#include <vector>

#include "collectives/kernels/copy_steps.h"
#include "collectives/kernels/pipeline.h"
#include "collectives/kernels/reduction.h"
#include "tests/fakes/cpu_block.h"
#include "tests/fakes/host_memory_stream.h"

namespace nccl_gate::allreduce {

struct TrustingWarp : CpuWarp {};

template <>
bool Slot<TrustingWarp>::IsWhole(const Piece& slot, unsigned flag) {
  return (slot[kLastLane].word[kLaneWords - 1] & 1) == flag;
}

namespace {

// A warp waits only for its namesakes on other ranks, so one after another will do.
template <typename Warp, unsigned kRanks>
void RunWarps(size_t type, const KernelArguments& call, unsigned warps) {
  for (unsigned warp = 0; warp < warps; ++warp) {
    if (type == 0) Reduction<Warp, Floats, kRanks>(call).Run(warp, warps);
    if (type == 1) Reduction<Warp, Halves, kRanks>(call).Run(warp, warps);
    if (type == 2) Reduction<Warp, Bfloats, kRanks>(call).Run(warp, warps);
  }
}

template <typename Warp>
void RunWarps(size_t type, const KernelArguments& call, unsigned warps) {
  if (RanksOfKernel(call.ranks) == 2) RunWarps<Warp, 2>(type, call, warps);
  if (RanksOfKernel(call.ranks) == 4) RunWarps<Warp, 4>(type, call, warps);
  if (RanksOfKernel(call.ranks) == 8) RunWarps<Warp, 8>(type, call, warps);
}

void RunKernel(size_t type, const KernelArguments& call, unsigned warps, const std::string& fault) {
  constexpr int kPastTheFirstChecks = 48;
  static std::atomic<int> launches;
  if (fault == "last-word") return RunWarps<TrustingWarp>(type, call, warps);
  if (fault == "silent" && call.rank == 1) return;
  RunWarps<CpuWarp>(type, call, warps);
  if (call.rank != 1) return;
  const bool is_rare = ++launches > kPastTheFirstChecks && call.input == call.output &&
                       reinterpret_cast<uintptr_t>(call.input) % kLaneBytes != 0;
  if (fault == "wrong" || (fault == "rarely" && is_rare)) call.output[0] ^= 1;
}

struct HastyBlock : CpuBlock {
  static unsigned Acquire(const unsigned* flag) { return CpuBlock::Acquire(flag) + 1000; }
};

template <typename Block>
void RunBlocks(size_t kernel, const PipelineArguments& call, unsigned blocks) {
  for (unsigned block = 0; block < blocks; ++block) {
    if (kernel == 0) RunPipeline<Block, Floats, false>(call, block, blocks);
    if (kernel == 1) RunPipeline<Block, Halves, false>(call, block, blocks);
    if (kernel == 2) RunPipeline<Block, Bfloats, false>(call, block, blocks);
    if (kernel == 3) RunPipeline<Block, Bfloats, true>(call, block, blocks);
  }
}

bool RacesForAQueue(CUstream stream) {
  static std::atomic<int> choosing;
  thread_local CUstream last = nullptr;
  if (std::exchange(last, stream) == stream) return false;
  const bool races = choosing++ > 0;
  std::this_thread::sleep_for(std::chrono::milliseconds(50));
  --choosing;
  return races;
}

void RunPipelined(size_t kernel, const PipelineArguments& call, unsigned blocks,
                  const std::string& fault) {
  if (fault == "hasty") return RunBlocks<HastyBlock>(kernel, call, blocks);
  RunBlocks<CpuBlock>(kernel, call, blocks);
  if (fault == "coded" && kernel == 3 && call.rank == 1) call.output[0] ^= 1;
}

void RunBetweenCopies(size_t kernel, const CopyArguments& copy, unsigned blocks,
                      const std::string& fault) {
  if (kernel == kMeetKernel)
    return fault == "hasty" ? MeetPeers<HastyBlock>(copy.call) : MeetPeers<CpuBlock>(copy.call);
  for (unsigned block = 0; block < blocks; ++block) {
    if (kernel == 0) RunCopyStep<CpuBlock, Floats, false>(copy, block);
    if (kernel == 1) RunCopyStep<CpuBlock, Halves, false>(copy, block);
    if (kernel == 2) RunCopyStep<CpuBlock, Bfloats, false>(copy, block);
    if (kernel == 3) RunCopyStep<CpuBlock, Bfloats, true>(copy, block);
  }
}

// The functions are numbered through all lists of names.
constexpr size_t kFirstPipeline = std::size(kKernelNames);
constexpr size_t kFirstCopyStep = kFirstPipeline + std::size(kPipelineNames);

}  // namespace
}  // namespace nccl_gate::allreduce

using namespace nccl_gate::allreduce;

CUresult cuModuleLoadData(CUmodule*, const void*) { return CUDA_SUCCESS; }

CUresult cuModuleGetFunction(CUfunction* function, CUmodule, const char* name) {
  std::vector<std::string_view> names(std::begin(kKernelNames), std::end(kKernelNames));
  names.insert(names.end(), std::begin(kPipelineNames), std::end(kPipelineNames));
  names.insert(names.end(), std::begin(kCopyNames), std::end(kCopyNames));
  const auto found = std::ranges::find_if(
      names, [&](auto stem) { return std::string_view(name).starts_with(stem); });
  *function = reinterpret_cast<CUfunction>(found - names.begin());
  return found == names.end() ? CUDA_ERROR_NOT_FOUND : CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned, unsigned, unsigned threads,
                        unsigned, unsigned, unsigned, CUstream stream, void** arguments, void**) {
  const char* chosen = std::getenv("KERNEL_FAULT");
  const std::string fault = chosen == nullptr ? "" : chosen;
  const auto kernel = reinterpret_cast<size_t>(function);
  if (fault == "racing" && RacesForAQueue(stream)) return CUDA_ERROR_LAUNCH_TIMEOUT;
  if (kernel < kFirstPipeline) {
    hostMemoryLaunch(stream, [=, call = *static_cast<KernelArguments*>(arguments[0])] {
      RunKernel(kernel, call, blocks * threads / kLanes, fault);
    });
    return CUDA_SUCCESS;
  }
  if (kernel >= kFirstCopyStep) {
    hostMemoryLaunch(stream, [=, copy = *static_cast<CopyArguments*>(arguments[0])] {
      RunBetweenCopies(kernel - kFirstCopyStep, copy, blocks, fault);
    });
    return CUDA_SUCCESS;
  }
  const auto call = *static_cast<PipelineArguments*>(arguments[0]);
  if (threads != call.chunk_tiles * kLanes) return CUDA_ERROR_INVALID_VALUE;
  hostMemoryLaunch(stream, [=] { RunPipelined(kernel - kFirstPipeline, call, blocks, fault); });
  return CUDA_SUCCESS;
}
