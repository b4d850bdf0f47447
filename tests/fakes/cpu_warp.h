// A warp whose 32 lanes one thread runs in turn, so that the kernels' own source runs with no GPU.
#pragma once

#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cmath>
#include <utility>

#include "collectives/kernels/arguments.h"

namespace nccl_gate::allreduce {

struct CpuWarp {
  using Piece = std::array<Words, kLanes>;

  static void ForEachLane(auto body) {
    for (unsigned lane = 0; lane < kLanes; ++lane) body(lane);
  }
  static unsigned Ballot(auto holds) {
    unsigned bits = 0;
    ForEachLane([&](unsigned lane) { bits |= holds(lane) ? 1U << lane : 0; });
    return bits;
  }
  static unsigned FromLane(unsigned lane, auto value) { return value(lane); }

  // ThreadSanitizer cannot see that two mappings are the same memory, so the order is no help.
  static unsigned Load(const unsigned& word) { return __atomic_load_n(&word, __ATOMIC_RELAXED); }
  static void StoreWord(unsigned* address, unsigned word) {
    __atomic_store_n(address, word, __ATOMIC_RELAXED);
  }
  // ThreadSanitizer takes the C library's freeing of another model's storage for a race.
  [[gnu::tls_model("initial-exec")]] static inline thread_local const unsigned* last_polled =
      nullptr;
  // A kernel polls with it, and the peer that it waits for needs a CPU. On a busy machine, a yield
  // would give a whole time slice to some other program.
  static unsigned LoadWord(const unsigned* address) {
    if (std::exchange(last_polled, address) == address) usleep(1);
    return Load(*address);
  }

  static Piece LoadSlot(const Words* slot) {
    last_polled = nullptr;
    Piece piece;
    for (unsigned i = 0; i < kLanes * kLaneWords; ++i)
      piece[i / kLaneWords].word[i % kLaneWords] = Load(slot[i / kLaneWords].word[i % kLaneWords]);
    return piece;
  }
  // As a link may deliver it: the last word first, and now and then the rest much later.
  static void StoreSlot(Words* slot, const Piece& piece) {
    static std::atomic<unsigned> stores;
    const unsigned turn = stores.fetch_add(1, std::memory_order_relaxed);
    for (unsigned i = kLanes * kLaneWords; i-- > 0;) {
      StoreWord(&slot[i / kLaneWords].word[i % kLaneWords],
                piece[i / kLaneWords].word[i % kLaneWords]);
      if (turn % 61 == 0 && i == turn % (kLanes * kLaneWords)) usleep(20);
    }
  }

  static void Sleep(unsigned) {}
  static void Pause(unsigned) {}
  static unsigned HighestBit(unsigned bits) { return std::bit_width(bits) - 1; }
  static float AsFloat(unsigned bits) { return std::bit_cast<float>(bits); }
  static unsigned AsBits(float value) { return std::bit_cast<unsigned>(value); }

  // For finite numbers.
  static float FromHalf(unsigned bits) {
    const unsigned exponent = bits >> 10 & 31;
    const unsigned units = (bits & 1023) | (exponent == 0 ? 0 : 1024);
    const float size = static_cast<float>(units) * AsFloat((std::max(exponent, 1U) + 102) << 23);
    return bits >> 15 == 0 ? size : -size;
  }
  static unsigned ToHalf(float value) {
    const unsigned exponent = std::max(AsBits(value) >> 23 & 255, 113U);
    const float units = std::nearbyint(std::abs(value) * AsFloat((264 - exponent) << 23));
    return (AsBits(value) >> 31 << 15) + ((exponent - 113) << 10) + static_cast<unsigned>(units);
  }
};

}  // namespace nccl_gate::allreduce
