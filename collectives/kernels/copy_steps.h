// The kernels between the copies, when the copy engines move a pipeline's chunks.
//
// In a step, a stream runs RunCopyStep, copies its outbox to a slot, meets the other ranks, and
// copies their slots to its inbox. A peer that has come to the meeting of step N + 1 has read all
// of step N, tails included, so two slots are enough. A call also meets before its first step and
// after its last, since the calls around it may divide the same rings in another way.
#pragma once

#include "collectives/kernels/copy_arguments.h"
#include "collectives/kernels/phases.h"

namespace nccl_gate::allreduce {

struct BoxMail {
  ChunkPlace To(unsigned owner) const {
    return PlaceOf(copy.Outbox(owner), copy.call.rank, copy.step, owner);
  }
  ChunkPlace From(unsigned writer, unsigned owner) const {
    return PlaceOf(copy.Inbox(writer, owner), writer, copy.step - 1, owner);
  }
  ChunkPlace PlaceOf(unsigned long long parcel, unsigned writer, unsigned step,
                     unsigned owner) const {
    unsigned char* head = copy.boxes + parcel + 1ULL * block * copy.ChunkBytes();
    if (!copy.is_coded) return {head, head + kHeadBytes};
    unsigned char* tails =
        copy.call.rings + copy.Slot(writer, step) + 1ULL * kSlotChunks * kHeadBytes;
    return {head, tails + 1ULL * (owner * copy.batch_stripes + block) * kTailBytes};
  }

  const CopyArguments& copy;
  unsigned block;
};

template <typename Block, template <typename> class Format, bool kIsCoded>
void RunCopyStep(const CopyArguments& copy, unsigned block) {
  const Phases<Block, Format, kIsCoded, BoxMail> phases(copy.call, {copy, block});
  const auto stripe = [&](unsigned age) {
    return copy.BatchAt(copy.step - age) * copy.batch_stripes + block;
  };
  const unsigned threads = copy.call.chunk_tiles * kLanes;
  if (HasGivenUp<Block>(copy.call, threads)) return;
  // Past the message's end, a phase does nothing.
  Block::ForEachThread(threads, [&](unsigned thread) {
    phases.Scatter(stripe(0), thread);
    if (copy.step >= 1) phases.Reduce(stripe(1), thread);
    if (copy.step >= 2) phases.Gather(stripe(2), thread);
  });
}

// For one warp. All ranks hold their meetings in one order, so a count tells them apart.
template <typename Block>
void MeetPeers(const PipelineArguments& call) {
  const unsigned count = call.steps[kMostRings] + 1;
  if (HasGivenUp<Block>(call, kLanes)) return;
  Block::Release(call.FlagOf(call.rank, kMostRings), count);
  if (!AwaitPeers<Block>(call, kMostRings, count, kLanes)) return;
  Block::ForEachThread(kLanes, [&](unsigned thread) {
    if (thread == 0) call.steps[kMostRings] = count;
  });
}

}  // namespace nccl_gate::allreduce
