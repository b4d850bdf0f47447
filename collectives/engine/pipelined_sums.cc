#include "collectives/engine/pipelined_sums.h"

#include <algorithm>

namespace nccl_gate::allreduce {

Rings::Rings(const KernelMemory& memory, int rank, int ranks)
    : constants_{.flags = reinterpret_cast<unsigned*>(memory.shared),
                 .rings = reinterpret_cast<unsigned char*>(memory.shared + FlagBytes(ranks)),
                 .is_aborted = memory.is_aborted,
                 .has_given_up = memory.has_given_up,
                 .steps = memory.counters,
                 .rank = static_cast<unsigned>(rank),
                 .ranks = static_cast<unsigned>(ranks)} {}

PipelineArguments Rings::ArgumentsFor(const AllReduce& sum) const {
  PipelineArguments arguments = constants_;
  arguments.input = reinterpret_cast<const unsigned char*>(sum.input);
  arguments.output = reinterpret_cast<unsigned char*>(sum.output);
  arguments.bytes = sum.bytes;
  arguments.aligned_bytes = sum.aligned_bytes();
  return arguments;
}

absl::Status PipelinedSums::Launch(const AllReduce& sum, tuner::HostShape shape,
                                   CUstream stream) const {
  // With fewer, a block would spend most of its steps filling and draining its pipeline.
  constexpr size_t kStripesOfABlock = 4;
  PipelineArguments arguments = rings_.ArgumentsFor(sum);
  const size_t most_blocks = std::min<size_t>(shape.blocks, RingsOfARank(arguments.ranks));
  const size_t least_stripe = size_t{arguments.ranks} * kTileBytes;
  // More than the link needs to stay busy only makes filling and draining take longer.
  const size_t most_tiles = kMostChunkTiles / arguments.ranks;
  arguments.chunk_tiles =
      std::clamp<size_t>(sum.bytes / least_stripe / most_blocks / kStripesOfABlock, 2, most_tiles);
  return kernels_.Launch(KernelFor(sum, shape), std::min<size_t>(arguments.Stripes(), most_blocks),
                         arguments.chunk_tiles, &arguments, stream);
}

}  // namespace nccl_gate::allreduce
