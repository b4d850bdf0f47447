// One warp's part in an all-reduce.
//
// One-shot: every rank sends its piece, and sums all of them. Per-peer: the same, with a copy of
// the piece for each reader. Two-shot: the ranks own the pieces in turn; an owner sums the others'
// and sends the sum in its own slot. All add in fp32, in the order of the ranks, and round once, so
// every rank gets the same bits in any form.
//
// In each round every rank writes all its slots once, and what it then waits for depends on every
// other rank's write. So a rank that ends round N + 1 knows that all have ended round N, and may
// overwrite that round's buffer. Each piece counts its own rounds, on the device, which lets calls
// of any size and form follow each other, and a graph be replayed.
//
// A small call runs this code once, on warps that have nothing else to do, so every instruction and
// branch adds to its time. `Warp` supplies what 32 lanes do together: see gpu_warp.h.
#pragma once

#include "collectives/kernels/arguments.h"
#include "collectives/kernels/formats.h"
#include "collectives/kernels/message.h"
#include "collectives/kernels/slot.h"

namespace nccl_gate::allreduce {

// For up to `kRanks` ranks.
template <typename Warp, template <typename> class FormatFor, unsigned kRanks>
class Reduction {
 public:
  explicit Reduction(const KernelArguments& call) : call_(call), message_(call) {}

  // Takes the pieces `warp`, `warp + warps` and so on. All ranks have the same number of warps.
  void Run(unsigned warp, unsigned warps) const {
    const unsigned pieces = PiecesOf(call_.bytes);
#pragma unroll 1
    for (unsigned piece = warp, unsent = warp; piece < pieces; piece += warps) {
      // These three loads overlap, since nothing looks at a result in between.
      const unsigned round = call_.rounds[piece];
      const Piece input = message_.Read(piece);
      // After an abort this rank's rounds are out of step, and what it sent could pass for data.
      const bool has_given_up = Warp::LoadWord(call_.has_given_up) != 0;
      if (Warp::Ballot([&](unsigned) { return has_given_up; }) != 0) return;
#pragma unroll 1
      for (; unsent < pieces && unsent <= piece + call_.ahead * warps; unsent += warps) {
        unsigned its_round = round;
        Piece its_input = input;
        if (unsent != piece) {
          its_round = call_.rounds[unsent];
          its_input = message_.Read(unsent);
        }
        if (!Owns(unsent)) Send(unsent, its_round, its_input);
      }
      if (piece == warp) Warp::Pause(call_.pause);
      if (!Finish(piece, round, input)) return Warp::StoreWord(call_.has_given_up, 1);
    }
  }

 private:
  using Piece = typename Warp::Piece;
  using Format = FormatFor<Warp>;

  // Two ranks would move the same bytes in any form.
  bool Is(Form form) const { return kRanks > 2 && call_.form == form; }
  unsigned Ranks() const { return kRanks == 2 ? 2 : call_.ranks; }
  unsigned OwnerOf(unsigned piece) const { return piece % Ranks(); }
  bool Owns(unsigned piece) const { return Is(Form::kTwoShot) && OwnerOf(piece) == call_.rank; }

  // The slots, one for each writer, in which a rank finds the piece.
  Words* RowOf(unsigned piece, unsigned round, unsigned reader) const {
    unsigned row = piece * kBuffers + round % kBuffers;
    if (Is(Form::kPerPeer)) row = row * Ranks() + reader;
    return call_.slots + row * Ranks() * kLanes;
  }

  void Send(unsigned piece, unsigned round, const Piece& data) const {
    const Piece slot = Slot<Warp>::Encode(data, FlagOf(round));
    const unsigned readers = Is(Form::kPerPeer) ? Others() : 1;
    Words* const first = RowOf(piece, round, 0) + call_.rank * kLanes;
#pragma unroll
    for (unsigned reader = 0; reader < kRanks; ++reader) {
      if (readers >> reader & 1) Warp::StoreSlot(first + reader * Ranks() * kLanes, slot);
    }
  }

  // One bit for each rank.
  unsigned Others() const { return ((1U << Ranks()) - 1) & ~(1U << call_.rank); }

  // Waits for a late peer, and pauses for an eighth of the time so far. The reads of a hundred
  // warps would slow the GPU's other kernels to a fraction. False on an abort.
  bool AwaitLastWord(const Words* slot, unsigned flag) const {
    constexpr unsigned kPollsPerAbortCheck = 64;
    constexpr unsigned kPromptPolls = 4;
    constexpr unsigned kPollNanoseconds = 2000;
    constexpr unsigned kLongestPause = 32000;
#pragma unroll 1
    for (unsigned polls = 1, pause = 0;; ++polls) {
      const unsigned word = Warp::LoadWord(&slot[kLastLane].word[kLaneWords - 1]);
      if (Warp::Ballot([&](unsigned) { return (word & 1) != flag; }) == 0) return true;
      if (polls % kPollsPerAbortCheck == 0 && IsAborted()) return false;
      if (pause < kLongestPause) pause += (pause + kPollNanoseconds) / 8;
      if (polls > kPromptPolls) Warp::Sleep(pause);
    }
  }

  bool IsAborted() const {
    const bool is_aborted = Warp::LoadWord(call_.is_aborted) != 0;
    return Warp::Ballot([&](unsigned) { return is_aborted; }) != 0;
  }

  // Reads the slots of the ranks whose bits are set, all at once. False on an abort.
  bool Receive(const Words* row, unsigned flag, unsigned missing, Piece (&slots)[kRanks]) const {
#pragma unroll 1
    for (unsigned polls = 0; missing != 0; ++polls) {
      if (polls >= call_.wide_polls) {
        if (!AwaitLastWord(row + Warp::HighestBit(missing) * kLanes, flag)) return false;
        // A peer that died may have left its last word without the rest.
        if (polls > call_.wide_polls + kRanks && IsAborted()) return false;
      }
#pragma unroll
      for (unsigned rank = 0; rank < kRanks; ++rank) {
        if (missing >> rank & 1) slots[rank] = Warp::LoadSlot(row + rank * kLanes);
      }
#pragma unroll
      for (unsigned rank = 0; rank < kRanks; ++rank)
        missing &= ~(unsigned{Slot<Warp>::IsWhole(slots[rank], flag)} << rank);
    }
    return true;
  }

  // The ranks from `Ranks()` on add nothing, not even a sign to zero.
  Piece Sum(const Piece (&parts)[kRanks]) const {
    constexpr unsigned kElements = kLaneWords * Format::kInWord;
    Piece result = {};
    Warp::ForEachLane([&](unsigned lane) {
      for (unsigned i = 0; i < kElements; ++i) {
        const unsigned word = i / Format::kInWord;
        const unsigned index = i % Format::kInWord;
        float sum = Format::Widen(parts[0][lane].word[word], index);
#pragma unroll
        for (unsigned rank = 1; rank < kRanks; ++rank) {
          if (rank < Ranks()) sum += Format::Widen(parts[rank][lane].word[word], index);
        }
        result[lane].word[word] |= Format::Narrow(sum) << index * 16;
      }
    });
    return result;
  }

  bool Finish(unsigned piece, unsigned round, const Piece& input) const {
    const bool sums = !Is(Form::kTwoShot) || Owns(piece);
    const unsigned senders = sums ? Others() : 1U << OwnerOf(piece);
    Piece parts[kRanks] = {};
    if (!Receive(RowOf(piece, round, call_.rank), FlagOf(round), senders, parts)) return false;
#pragma unroll
    for (unsigned rank = 0; rank < kRanks; ++rank) {
      const Piece received = Slot<Warp>::Decode(parts[rank]);
      parts[rank] = rank == call_.rank ? input : received;
    }
    Piece result = parts[0];
    if (sums) {
      result = Sum(parts);
      if (Owns(piece)) Send(piece, round, result);
    } else {
#pragma unroll
      for (unsigned rank = 1; rank < kRanks; ++rank) {
        if (senders >> rank & 1) result = parts[rank];
      }
    }
    message_.Write(piece, result);
    Warp::StoreWord(&call_.rounds[piece], round + 1);
    return true;
  }

  const KernelArguments& call_;
  const Message<Warp> message_;
};

}  // namespace nccl_gate::allreduce
