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
inline constexpr unsigned kLastLane = kLanes - 1;
inline constexpr unsigned kLaneBytes = sizeof(Words);
inline constexpr unsigned kPieceBytes = (kLanes - 1) * kLaneBytes;
inline constexpr unsigned kSlotBytes = kLanes * kLaneBytes;
// A rank can be one call ahead of a peer that still reads its last.
inline constexpr unsigned kBuffers = 2;

constexpr unsigned PiecesOf(unsigned bytes) { return (bytes + kPieceBytes - 1) / kPieceBytes; }

// See reduction.h.
enum class Form : unsigned { kOneShot, kTwoShot, kPerPeer };

// Per-peer takes a slot for every pair of ranks, so it has slots and rounds of its own, and few.
inline constexpr unsigned kMostPerPeerBytes = 96 << 10;

struct KernelArguments {
  const unsigned char* input;
  unsigned char* output;
  Words* slots;                // Host memory of all ranks: [piece][buffer][reader][writer][lane].
  const unsigned* is_aborted;  // Host memory of this rank.
  unsigned* has_given_up;      // Device memory, so that reading it costs no round trip.
  unsigned* rounds;            // Device memory: how many calls have had each piece.
  unsigned bytes;
  unsigned aligned_bytes;  // How many of them, from the start, both buffers hold as whole Words.
  unsigned rank;
  unsigned ranks;
  Form form;
  unsigned ahead;       // The pieces that a warp sends beyond the one that it waits for.
  unsigned wide_polls;  // The reads of whole slots, after which a warp watches one word.
  unsigned pause;  // Cycles before the first read, which a peer in step would otherwise just miss.
};

// A kernel's name is one of these, in the order of ElementType, and then its RanksOfKernel.
inline constexpr const char* kKernelNames[] = {"SumFloats", "SumHalves", "SumBfloats"};
constexpr unsigned RanksOfKernel(unsigned ranks) { return ranks <= 2 ? 2 : ranks <= 4 ? 4 : 8; }
// Their PTX.
extern const char kKernels[];

}  // namespace nccl_gate::allreduce
