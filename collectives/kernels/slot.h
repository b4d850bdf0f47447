// A piece as it lies in host memory.
//
// Over PCIe a flag can arrive before the data that it announces, and PTX promises only that each
// 32-bit word of a vector arrives whole. So every word is its own flag: its lowest bit says which
// round wrote it. The bits that this displaces travel in the last lane, whose words are flagged
// alike. That takes a thirty-second of the link, where NCCL's protocol LL takes half.
#pragma once

#include "collectives/kernels/arguments.h"

namespace nccl_gate::allreduce {

// Rounds use the buffers in turn, so a slot's flag changes each time that it is written. Fresh
// memory holds zeros, and the first flag is 1.
constexpr unsigned FlagOf(unsigned round) { return ~(round / kBuffers) & 1; }

template <typename Warp>
struct Slot {
  using Piece = typename Warp::Piece;

  static Piece Encode(Piece piece, unsigned flag) {
    for (unsigned i = 0; i < kLaneWords; ++i) {
      const unsigned displaced =
          Warp::Ballot([&](unsigned lane) { return (piece[lane].word[i] & 1) != 0; });
      Warp::ForEachLane([&](unsigned lane) {
        unsigned& word = piece[lane].word[i];
        word = (lane == kLastLane ? displaced << 1 : word & ~1U) | flag;
      });
    }
    return piece;
  }

  static bool IsWhole(const Piece& slot, unsigned flag) {
    return Warp::Ballot([&](unsigned lane) {
             unsigned stale = 0;
             for (const unsigned word : slot[lane].word) stale |= word ^ flag;
             return (stale & 1) != 0;
           }) == 0;
  }

  static Piece Decode(Piece slot) {
    for (unsigned i = 0; i < kLaneWords; ++i) {
      const unsigned displaced =
          Warp::FromLane(kLastLane, [&](unsigned lane) { return slot[lane].word[i]; }) >> 1;
      Warp::ForEachLane([&](unsigned lane) {
        unsigned& word = slot[lane].word[i];
        word = (word & ~1U) | (displaced >> lane & 1);
      });
    }
    return slot;
  }
};

}  // namespace nccl_gate::allreduce
