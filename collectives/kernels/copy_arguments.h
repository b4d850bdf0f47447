// What the host and the kernels agree on when the copy engines move a pipeline's chunks.
//
// A copy has to be large, so the stripes travel in batches. A parcel is a batch's chunks for one
// owner. A few streams take the batches in turn, and each has these buffers:
// - an outbox on the device, with this rank's sum and then a parcel for each peer;
// - two slots of the same form in the rank's rings, which its steps use in turn;
// - an inbox on the device, with two parcels from each peer: its sum, and its input to ours.
// A copy's size is fixed when it is enqueued, so coded parcels have only the chunks' heads. The few
// tails that are needed go straight to the end of the slot.
#pragma once

#include "collectives/kernels/pipeline_arguments.h"

namespace nccl_gate::allreduce {

// One can copy up and one down while the third codes.
inline constexpr unsigned kCopyStreams = 3;
inline constexpr unsigned kSlotChunks = kRingChunks / kCopyStreams / 2;
inline constexpr unsigned kOutboxBytes = kSlotChunks * kChunkBytes;
inline constexpr unsigned kBoxesBytes = 3 * kOutboxBytes;

struct CopyArguments {
  constexpr unsigned ChunkBytes() const { return is_coded ? kHeadBytes : kChunkBytes; }
  constexpr unsigned long long ParcelBytes() const { return 1ULL * batch_stripes * ChunkBytes(); }
  constexpr unsigned long long BatchAt(unsigned its_step) const {
    return 1ULL * its_step * kCopyStreams + stream;
  }
  // Whether the stream has a batch that is that many steps old.
  constexpr bool HasBatch(unsigned age) const {
    return step >= age && BatchAt(step - age) * batch_stripes < call.Stripes();
  }

  // These two are offsets in `boxes`, and the third in `call.rings`.
  constexpr unsigned long long Outbox(unsigned owner) const {
    return 1ULL * stream * kBoxesBytes + call.DistanceFrom(call.rank, owner) * ParcelBytes();
  }
  constexpr unsigned long long Inbox(unsigned writer, unsigned owner) const {
    const unsigned parcel = 2 * (call.DistanceFrom(call.rank, writer) - 1) + (owner != writer);
    return Outbox(call.rank) + kOutboxBytes + parcel * ParcelBytes();
  }
  constexpr unsigned long long Slot(unsigned writer, unsigned its_step) const {
    return call.RingsOffsetOf(writer) + (2ULL * stream + its_step % 2) * kOutboxBytes;
  }

  PipelineArguments call;
  unsigned char* boxes;    // Device memory.
  unsigned batch_stripes;  // A kernel has that many blocks.
  unsigned stream;
  unsigned step;  // Of that stream, in this call.
  bool is_coded;
};

// As kPipelineNames, and then the one with which the ranks meet.
inline constexpr const char* kCopyNames[] = {"StepFloats", "StepHalves", "StepBfloats",
                                             "StepCodedBfloats", "Meet"};
inline constexpr unsigned kMeetKernel = 4;
extern const char kCopyKernels[];

}  // namespace nccl_gate::allreduce
