// One warp's part in an all-reduce.
//
// One-shot: every rank sends its piece, and sums all of them. Two-shot: the ranks own the pieces in
// turn; an owner sums the others' and sends the sum in its own slot. Both add in fp32, in the order
// of the ranks, and round once, so every rank gets the same bits in either form.
//
// In each round every rank writes its whole slot once, and what it then waits for depends on every
// other rank's write. So a rank that ends round N + 1 knows that all have ended round N, and may
// overwrite that round's buffer. Each piece counts its own rounds, on the device, which lets calls
// of any size and form follow each other, and a graph be replayed.
//
// `Warp` supplies what 32 lanes do together: see gpu_warp.h.
#pragma once

#include "allreduce/kernel/arguments.h"
#include "allreduce/kernel/formats.h"
#include "allreduce/kernel/slot.h"

namespace nccl_gate::allreduce {

template <typename Warp, template <typename> class FormatFor>
class Reduction {
 public:
  explicit Reduction(const KernelArguments& call) : call_(call) {}

  // Takes the pieces `warp`, `warp + warps` and so on. All ranks have the same number of warps.
  void Run(unsigned warp, unsigned warps) const {
    // After an abort this rank's rounds are out of step, and what it sent could pass for data.
    const bool has_given_up = Warp::LoadWord(call_.has_given_up) != 0;
    const unsigned pieces = PiecesOf(call_.bytes);
    for (unsigned piece = warp, unsent = warp; piece < pieces; piece += warps) {
      for (; unsent < pieces && unsent <= piece + call_.ahead * warps; unsent += warps) {
        // These loads overlap with the first, since nothing has looked at its result yet.
        const unsigned round = call_.rounds[unsent];
        const Piece input = ReadInput(unsent);
        if (Warp::Ballot([&](unsigned) { return has_given_up; }) != 0) return;
        if (!Owns(unsent)) Send(unsent, round, input);
      }
      if (!Finish(piece)) return Warp::StoreWord(call_.has_given_up, 1);
    }
  }

 private:
  using Piece = typename Warp::Piece;
  using Format = FormatFor<Warp>;

  unsigned OwnerOf(unsigned piece) const { return piece % call_.ranks; }
  bool Owns(unsigned piece) const { return call_.is_two_shot && OwnerOf(piece) == call_.rank; }

  Words* SlotOf(unsigned piece, unsigned round, unsigned rank) const {
    return call_.slots + ((piece * kBuffers + round % kBuffers) * call_.ranks + rank) * kLanes;
  }

  // The bytes of the message that a lane holds.
  unsigned BytesAt(unsigned offset, unsigned lane) const {
    if (lane == kLastLane || offset >= call_.bytes) return 0;
    return call_.bytes - offset < kLaneBytes ? call_.bytes - offset : kLaneBytes;
  }

  static bool IsAligned(const void* address) {
    return reinterpret_cast<unsigned long long>(address) % kLaneBytes == 0;
  }

  Piece ReadInput(unsigned piece) const {
    Piece input = {};
    Warp::ForEachLane([&](unsigned lane) {
      const unsigned offset = piece * kPieceBytes + lane * kLaneBytes;
      const unsigned bytes = BytesAt(offset, lane);
      if (bytes == kLaneBytes && IsAligned(call_.input)) {
        input[lane] = *reinterpret_cast<const Words*>(call_.input + offset);
      } else if (bytes != 0) {
        for (unsigned i = 0; i < kLaneBytes; ++i) {
          if (i < bytes) input[lane].word[i / 4] |= unsigned{call_.input[offset + i]} << i % 4 * 8;
        }
      }
    });
    return input;
  }

  void WriteOutput(unsigned piece, const Piece& sum) const {
    Warp::ForEachLane([&](unsigned lane) {
      const unsigned offset = piece * kPieceBytes + lane * kLaneBytes;
      const unsigned bytes = BytesAt(offset, lane);
      if (bytes == kLaneBytes && IsAligned(call_.output)) {
        *reinterpret_cast<Words*>(call_.output + offset) = sum[lane];
      } else if (bytes != 0) {
        for (unsigned i = 0; i < kLaneBytes; ++i) {
          if (i < bytes) call_.output[offset + i] = sum[lane].word[i / 4] >> i % 4 * 8 & 0xFF;
        }
      }
    });
  }

  void Send(unsigned piece, unsigned round, const Piece& data) const {
    Warp::StoreSlot(SlotOf(piece, round, call_.rank), Slot<Warp>::Encode(data, FlagOf(round)));
  }

  // Waits for a late peer without filling the link with reads. False on an abort.
  bool AwaitLastWord(const Words* slot, unsigned flag) const {
    constexpr unsigned kPollsPerAbortCheck = 64;
    for (unsigned polls = 1;; ++polls) {
      const unsigned word = Warp::LoadWord(&slot[kLastLane].word[kLaneWords - 1]);
      if (Warp::Ballot([&](unsigned) { return (word & 1) != flag; }) == 0) return true;
      if (polls % kPollsPerAbortCheck == 0 && IsAborted()) return false;
    }
  }

  bool IsAborted() const {
    const bool is_aborted = Warp::LoadWord(call_.is_aborted) != 0;
    return Warp::Ballot([&](unsigned) { return is_aborted; }) != 0;
  }

  // Reads the slots of the ranks whose bits are set, all at once. False on an abort.
  bool Receive(unsigned piece, unsigned round, unsigned missing, Piece (&slots)[kMostRanks]) const {
    for (unsigned polls = 1;; ++polls) {
#pragma unroll
      for (unsigned rank = 0; rank < kMostRanks; ++rank) {
        if (missing >> rank & 1) slots[rank] = Warp::LoadSlot(SlotOf(piece, round, rank));
      }
      unsigned late = 0;
#pragma unroll
      for (unsigned rank = 0; rank < kMostRanks; ++rank) {
        if ((missing >> rank & 1) == 0) continue;
        if (Slot<Warp>::IsWhole(slots[rank], FlagOf(round))) {
          missing &= ~(1U << rank);
        } else {
          late = rank;
        }
      }
      if (missing == 0) return true;
      if (polls < call_.wide_polls) continue;
      if (!AwaitLastWord(SlotOf(piece, round, late), FlagOf(round))) return false;
      // A peer that died may have left its last word without the rest.
      if (polls > call_.wide_polls + kMostRanks && IsAborted()) return false;
    }
  }

  Piece Sum(const Piece (&parts)[kMostRanks]) const {
    Piece result = {};
    Warp::ForEachLane([&](unsigned lane) {
      float sums[kLaneWords * Format::kInWord] = {};
#pragma unroll
      for (unsigned rank = 0; rank < kMostRanks; ++rank) {
        if (rank >= call_.ranks) break;
        for (unsigned i = 0; i < kLaneWords * Format::kInWord; ++i) {
          const float part =
              Format::Widen(parts[rank][lane].word[i / Format::kInWord], i % Format::kInWord);
          sums[i] = rank == 0 ? part : sums[i] + part;
        }
      }
      for (unsigned i = 0; i < kLaneWords * Format::kInWord; ++i)
        result[lane].word[i / Format::kInWord] |= Format::Narrow(sums[i])
                                                  << i % Format::kInWord * 16;
    });
    return result;
  }

  bool Finish(unsigned piece) const {
    const unsigned round = call_.rounds[piece];
    const bool sums = !call_.is_two_shot || Owns(piece);
    const unsigned others = ((1U << call_.ranks) - 1) & ~(1U << call_.rank);
    const unsigned senders = sums ? others : 1U << OwnerOf(piece);
    Piece result = ReadInput(piece);
    Piece parts[kMostRanks] = {};
    if (!Receive(piece, round, senders, parts)) return false;
#pragma unroll
    for (unsigned rank = 0; rank < kMostRanks; ++rank) {
      if (senders >> rank & 1) {
        parts[rank] = Slot<Warp>::Decode(parts[rank]);
        if (!sums) result = parts[rank];
      } else {
        parts[rank] = result;
      }
    }
    if (sums) result = Sum(parts);
    if (Owns(piece)) Send(piece, round, result);
    WriteOutput(piece, result);
    Warp::StoreWord(&call_.rounds[piece], round + 1);
    return true;
  }

  const KernelArguments& call_;
};

}  // namespace nccl_gate::allreduce
