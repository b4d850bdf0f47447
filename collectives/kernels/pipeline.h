// One block's part in a large all-reduce whose chunks the kernel moves itself.
//
// The blocks take the stripes in turn, and a stripe takes a step for each of its phases. A block
// has a stripe in each phase at once, so the link is busy in both directions.
//
// A block's flag counts the steps whose writes are complete. Step N reads what its namesakes wrote
// in step N - 1, and waits for that. So when it begins step N + 3, they have all ended their reads
// of what it wrote in step N, and that place in its ring is free. The count goes on from call to
// call, on the device, which lets a graph be replayed.
#pragma once

#include "collectives/kernels/phases.h"

namespace nccl_gate::allreduce {

struct RingMail {
  ChunkPlace To(unsigned owner) const { return PlaceOf(call.rank, step, owner); }
  ChunkPlace From(unsigned writer, unsigned owner) const {
    return PlaceOf(writer, step - 1, owner);
  }
  ChunkPlace PlaceOf(unsigned writer, unsigned its_step, unsigned owner) const {
    const unsigned chunk = (block * kRingSteps + its_step % kRingSteps) * call.ranks + owner;
    unsigned char* head = call.rings + call.RingsOffsetOf(writer) + 1ULL * chunk * kChunkBytes;
    return {head, head + kHeadBytes};
  }

  const PipelineArguments& call;
  unsigned block;
  unsigned step;
};

// All ranks have the same number of blocks, and of warps in each.
template <typename Block, template <typename> class Format, bool kIsCoded>
void RunPipeline(const PipelineArguments& call, unsigned block, unsigned blocks) {
  const unsigned threads = call.chunk_tiles * kLanes;
  const auto stripes = static_cast<unsigned>((call.Stripes() + blocks - 1 - block) / blocks);
  const auto stripe = [&](unsigned turn) { return 1ULL * turn * blocks + block; };
  unsigned step = call.steps[block];
  if (HasGivenUp<Block>(call, threads)) return;
#pragma unroll 1
  for (unsigned turn = 0; turn < stripes + 2; ++turn, ++step) {
    const Phases<Block, Format, kIsCoded, RingMail> phases(call, {call, block, step});
    if (turn < stripes)
      Block::ForEachThread(threads, [&](unsigned thread) { phases.Scatter(stripe(turn), thread); });
    if (!AwaitPeers<Block>(call, block, step, threads)) return;
    if (turn >= 1 && turn <= stripes) {
      Block::ForEachThread(threads,
                           [&](unsigned thread) { phases.Reduce(stripe(turn - 1), thread); });
    }
    Block::Release(call.FlagOf(call.rank, block), step + 1);
    if (turn >= 2) {
      Block::ForEachThread(threads,
                           [&](unsigned thread) { phases.Gather(stripe(turn - 2), thread); });
    }
  }
  Block::ForEachThread(threads, [&](unsigned thread) {
    if (thread == 0) call.steps[block] = step;
  });
}

}  // namespace nccl_gate::allreduce
