// What the host and the pipelined kernels agree on.
#pragma once

#include "collectives/kernels/arguments.h"

namespace nccl_gate::allreduce {

// A warp moves a tile, a block moves a chunk of one tile for each warp, and a stripe has a chunk
// for each rank to sum.
inline constexpr unsigned kTileRows = 4;
inline constexpr unsigned kRowBytes = kLanes * kLaneBytes;
inline constexpr unsigned kTileBytes = kTileRows * kRowBytes;
inline constexpr unsigned kMostChunkTiles = 16;

// On its way a chunk has two parts. The tail has what coded values do not need: the tiles' last
// rows, and then a byte for each lane. The head has the other rows.
inline constexpr unsigned kHeadBytes = kMostChunkTiles * (kTileBytes - kRowBytes);
inline constexpr unsigned kTailBytes = kMostChunkTiles * (kRowBytes + kLanes);
inline constexpr unsigned kChunkBytes = kHeadBytes + kTailBytes;

// Each block of each rank writes to a ring of its own, which has the stripes of some steps.
// Three would do, but the count of steps wraps at a power of two.
inline constexpr unsigned kRingSteps = 4;
inline constexpr unsigned kMostRings = 32;
// All of a rank's rings, whatever the number of ranks.
inline constexpr unsigned kRingChunks = 512;
constexpr unsigned RingsOfARank(unsigned ranks) {
  return ranks <= 4 ? kMostRings : kRingChunks / kRingSteps / ranks;
}

// A rank has a flag and a count of steps for each ring, and one more of both for the copy engines.
inline constexpr unsigned kFlags = kMostRings + 1;
inline constexpr unsigned kFlagWords = 32;

struct PipelineArguments {
  constexpr unsigned* FlagOf(unsigned owner, unsigned index) const {
    return flags + 1ULL * (owner * kFlags + index) * kFlagWords;
  }
  constexpr unsigned long long RingsOffsetOf(unsigned owner) const {
    return 1ULL * owner * kRingChunks * kChunkBytes;
  }
  // Each rank starts with its neighbour, so that they do not all read the same memory at once.
  constexpr unsigned Peer(unsigned distance) const { return (rank + distance) % ranks; }
  constexpr unsigned DistanceFrom(unsigned writer, unsigned owner) const {
    return (owner + ranks - writer) % ranks;
  }
  constexpr unsigned long long Stripes() const {
    const unsigned long long stripe_bytes = 1ULL * ranks * chunk_tiles * kTileBytes;
    return (bytes + stripe_bytes - 1) / stripe_bytes;
  }

  const unsigned char* input;
  unsigned char* output;
  unsigned* flags;  // These two are host memory of all ranks.
  unsigned char* rings;
  const unsigned* is_aborted;  // These two are as in KernelArguments.
  unsigned* has_given_up;
  unsigned* steps;  // Device memory. They go on from call to call.
  unsigned long long bytes;
  unsigned long long aligned_bytes;
  unsigned rank;
  unsigned ranks;
  unsigned chunk_tiles;  // A block has that many warps.
};

// In the order of ElementType, and then the one that codes bf16.
inline constexpr const char* kPipelineNames[] = {"PipeFloats", "PipeHalves", "PipeBfloats",
                                                 "PipeCodedBfloats"};
// Their PTX, which only a profile that asks for them makes the driver compile.
extern const char kPipelineKernels[];

}  // namespace nccl_gate::allreduce
