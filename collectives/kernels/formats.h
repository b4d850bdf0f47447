// How the elements in a word become floats, and back. `Warp` is described in reduction.h.
#pragma once

namespace nccl_gate::allreduce {

template <typename Warp>
struct Floats {
  static constexpr unsigned kInWord = 1;
  static float Widen(unsigned word, unsigned) { return Warp::AsFloat(word); }
  static unsigned Narrow(float value) { return Warp::AsBits(value); }
};

template <typename Warp>
struct Halves {
  static constexpr unsigned kInWord = 2;
  static float Widen(unsigned word, unsigned index) {
    return Warp::FromHalf(word >> 16 * index & 0xFFFF);
  }
  static unsigned Narrow(float value) { return Warp::ToHalf(value); }
};

template <typename Warp>
struct Bfloats {
  static constexpr unsigned kInWord = 2;
  static float Widen(unsigned word, unsigned index) {
    return Warp::AsFloat(word >> 16 * index << 16);
  }
  // To the nearest, and ties to even. PTX has an instruction for it only from sm_80.
  static unsigned Narrow(float value) {
    const unsigned bits = Warp::AsBits(value);
    const bool is_nan = (bits & 0x7FFFFFFF) > 0x7F800000;
    return is_nan ? 0x7FFF : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
  }
};

}  // namespace nccl_gate::allreduce
