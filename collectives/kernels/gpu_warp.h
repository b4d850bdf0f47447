// A warp of a GPU. Each thread is one lane, and all 32 make every call together.
#pragma once

#include "collectives/kernels/arguments.h"

namespace nccl_gate::allreduce {

struct GpuWarp {
  static constexpr unsigned kAllLanes = ~0U;

  // A thread holds, and asks for, only its own lane.
  struct Piece {
    Words& operator[](unsigned) { return own; }
    const Words& operator[](unsigned) const { return own; }
    Words own;
  };

  static unsigned Lane() { return threadIdx.x % kLanes; }
  // Neighbouring pieces go to different blocks, so that a short message uses many multiprocessors.
  // The shuffle tells the compiler that all lanes agree, which spares it code for divergence.
  static unsigned Index() {
    return __shfl_sync(kAllLanes, threadIdx.x / kLanes, 0) * gridDim.x + blockIdx.x;
  }
  static unsigned Count() { return blockDim.x / kLanes * gridDim.x; }

  template <typename Body>
  static void ForEachLane(Body body) {
    body(Lane());
  }
  // One bit for each lane.
  template <typename Predicate>
  static unsigned Ballot(Predicate holds) {
    return __ballot_sync(kAllLanes, holds(Lane()));
  }
  template <typename Value>
  static unsigned FromLane(unsigned lane, Value value) {
    return __shfl_sync(kAllLanes, value(Lane()), lane);
  }

  // System scope keeps these out of every cache that a peer's write would not reach.
  static Piece LoadSlot(const Words* slot) {
    Piece piece;
    unsigned(&word)[kLaneWords] = piece.own.word;
    asm volatile("ld.relaxed.sys.global.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(word[0]), "=r"(word[1]), "=r"(word[2]), "=r"(word[3])
                 : "l"(slot + Lane())
                 : "memory");
    return piece;
  }
  static void StoreSlot(Words* slot, const Piece& piece) {
    const unsigned(&word)[kLaneWords] = piece.own.word;
    asm volatile("st.relaxed.sys.global.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(slot + Lane()),
                 "r"(word[0]), "r"(word[1]), "r"(word[2]), "r"(word[3])
                 : "memory");
  }
  static unsigned LoadWord(const unsigned* address) {
    unsigned word;
    asm volatile("ld.relaxed.sys.global.u32 %0, [%1];" : "=r"(word) : "l"(address) : "memory");
    return word;
  }
  // To device memory, once every lane has read the old value.
  static void StoreWord(unsigned* address, unsigned word) {
    __syncwarp();
    if (Lane() == 0) *address = word;
  }

  static void Pause(unsigned cycles) {
    if (cycles == 0) return;
    for (const unsigned start = clock(); unsigned(clock()) - start < cycles;) {
    }
  }
  static void Sleep(unsigned nanoseconds) { asm volatile("nanosleep.u32 %0;" ::"r"(nanoseconds)); }
  static unsigned HighestBit(unsigned bits) { return 31 - __clz(bits); }
  static float AsFloat(unsigned bits) { return __uint_as_float(bits); }
  static unsigned AsBits(float value) { return __float_as_uint(value); }
  static float FromHalf(unsigned bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(static_cast<unsigned short>(bits)));
    return value;
  }
  static unsigned ToHalf(float value) {
    unsigned short bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
  }
};

}  // namespace nccl_gate::allreduce
