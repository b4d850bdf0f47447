// What the host and the kernels agree on. NVRTC has no standard headers, so this folder uses none.
#pragma once

namespace nccl_gate::allreduce {

inline constexpr unsigned kMostRanks = 8;
inline constexpr unsigned kLanes = 32;
inline constexpr unsigned kLaneWords = 4;

// What one lane loads or stores at once.
struct alignas(16) Words {
  unsigned word[kLaneWords];
};

// A message is cut into pieces. A warp moves one piece through one slot of host memory, whose last
// lane carries no element.
inline constexpr unsigned kLaneBytes = sizeof(Words);
inline constexpr unsigned kPieceBytes = (kLanes - 1) * kLaneBytes;
inline constexpr unsigned kSlotBytes = kLanes * kLaneBytes;
// A rank can be one call ahead of a peer that still reads its last.
inline constexpr unsigned kBuffers = 2;

constexpr unsigned PiecesOf(unsigned bytes) { return (bytes + kPieceBytes - 1) / kPieceBytes; }

struct KernelArguments {
  const unsigned char* input;
  unsigned char* output;
  Words* slots;                // Host memory of all ranks: [piece][buffer][rank][lane].
  const unsigned* is_aborted;  // Host memory of this rank.
  unsigned* has_given_up;      // Device memory, so that reading it costs no round trip.
  unsigned* rounds;            // Device memory: how many calls have had each piece.
  unsigned bytes;
  unsigned rank;
  unsigned ranks;
  unsigned is_two_shot;
  unsigned ahead;       // The pieces that a warp sends beyond the one that it waits for.
  unsigned wide_polls;  // The reads of whole slots, after which a warp watches one word.
};

// In the order of ElementType.
inline constexpr const char* kKernelNames[] = {"SumFloats", "SumHalves", "SumBfloats"};
// Their PTX.
extern const char kKernels[];

}  // namespace nccl_gate::allreduce
