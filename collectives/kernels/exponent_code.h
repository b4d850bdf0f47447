// A lossless code for bf16 that takes 48 bytes for 32 values, where they have 64.
//
// Activations that lie together are of like size. So each value keeps its sign and its mantissa in
// a byte, and its exponent's place in a window of seven takes three bits. Up to six values may lie
// outside the window, and have an escape of four more bits. If that is not enough, all 32 stay as
// they are: one far outlier costs 17 bytes, and random bits cost one.
//
// A lane's rows say by themselves how they are coded. A separate byte for that would take a packet
// of its own on the link, which costs a twentieth of the speed.
#pragma once

#include "collectives/kernels/pipeline_arguments.h"

namespace nccl_gate::allreduce {

// One lane's part of a tile.
struct LaneData {
  static constexpr unsigned kWords = kTileRows * kLaneWords;
  unsigned word[kWords];
};

// It works on both halves of a word at once, which the constants' repeated digits show.
class ExponentCode {
 public:
  // The rows that coded values fill: two of signs and mantissas, and one of exponents.
  static constexpr unsigned kRows = 3;

  static bool IsRaw(const LaneData& sent) { return (sent.word[kHeader] & 255) == kRawMark; }

  // If the values stay raw, this returns the byte that the mark has displaced.
  static unsigned Encode(LaneData& data) {
    unsigned exponents[kPairs];
#pragma unroll
    for (unsigned i = 0; i < kPairs; ++i) exponents[i] = data.word[i] >> 7 & 0x00FF00FF;
    const unsigned low = WindowFor(exponents);
    LaneData coded = {};
    unsigned outside = 0;
#pragma unroll
    for (unsigned i = 0; i < kPairs; ++i) {
      const unsigned places = (exponents[i] + (256 - low) * 0x00010001) ^ 0x01000100;
      const unsigned misses = (places + (0x8000 - kWindow) * 0x00010001) & 0x80008000;
      outside |= misses >> i;
      PutPlaces(coded, i, (places | (misses >> 15) * kWindow) & 0x00070007);
      const unsigned rests = (data.word[i] & 0x007F007F) | (data.word[i] >> 8 & 0x00800080);
      coded.word[i / 2] |= rests << i % 2 * 8;
    }
    coded.word[kHeader] = low;
    if (AddEscapes(coded.word[kHeader], exponents, outside)) {
      data = coded;
      return 0;
    }
    const unsigned displaced = data.word[kHeader] & 255;
    data.word[kHeader] |= kRawMark;
    return displaced;
  }

  static void Decode(LaneData& data, unsigned displaced) {
    if (IsRaw(data)) {
      data.word[kHeader] ^= kRawMark ^ displaced;
      return;
    }
    const LaneData coded = data;
    const unsigned low = coded.word[kHeader] & 255;
    unsigned outside = 0;
#pragma unroll
    for (unsigned i = 0; i < kPairs; ++i) {
      const unsigned places = PlacesAt(coded, i);
      outside |= ((places + (0x8000 - kWindow) * 0x00010001) & 0x80008000) >> i;
      const unsigned rests = coded.word[i / 2] >> i % 2 * 8;
      data.word[i] =
          (rests & 0x007F007F) | (rests << 8 & 0x80008000) | (places + low * 0x00010001) << 7;
    }
#pragma unroll 1
    for (unsigned escapes = coded.word[kHeader] >> 8; outside != 0; escapes >>= 4) {
      const unsigned value = TakeLowestBit(outside);
      const unsigned escape = escapes & 15;
      // From the place above the window, which the value has so far.
      const unsigned change = escape == kZero   ? 0 - low - kWindow
                              : escape < kAbove ? escape
                                                : escape - kZero - kWindow;
#pragma unroll
      for (unsigned i = 0; i < kPairs; ++i) {
        if (IsInPair(value, i)) data.word[i] += change << (value >> 16 == 0 ? 7 : 23);
      }
    }
  }

 private:
  static constexpr unsigned kPairs = LaneData::kWords;
  // Three words of places, and then the header: the window's lowest exponent, and the escapes.
  static constexpr unsigned kPlaces = kPairs / 2;
  static constexpr unsigned kHeader = kPlaces + 3;
  static constexpr unsigned kRawMark = 255;
  // Also the place of a value that has an escape.
  static constexpr unsigned kWindow = 7;
  // The first escapes count up from the window, the next up to it, and the last is the exponent of
  // zeros and subnormal numbers.
  static constexpr unsigned kAbove = 5;
  static constexpr unsigned kZero = 15;

  // It goes by the mean, which an outlier hardly moves. Of normal numbers, it holds about 96%.
  static unsigned WindowFor(const unsigned (&exponents)[kPairs]) {
    unsigned sums = 0;
    unsigned counts = 0;
#pragma unroll
    for (const unsigned pair : exponents) {
      sums += pair;
      counts += (pair + 0x00FF00FF) & 0x01000100;
    }
    const unsigned twice = 2 * (sums * 0x00010001 >> 16);
    const unsigned count = counts * 0x00010001 >> 24;
    if (twice <= 5 * count) return 0;
    const unsigned low = (twice - 5 * count) / (2 * count);
    return low < 255 - kWindow ? low : 255 - kWindow;
  }

  // A word has those of five pairs. The last pair's fill the bits that are left.
  static void PutPlaces(LaneData& coded, unsigned pair, unsigned places) {
    if (pair < 15) coded.word[kPlaces + pair / 5] |= places << pair % 5 * 3;
    for (unsigned bit = 0; pair == 15 && bit < 3; ++bit)
      coded.word[kPlaces + bit] |= places << (15 - bit) & 0x80008000;
  }
  static unsigned PlacesAt(const LaneData& coded, unsigned pair) {
    if (pair < 15) return coded.word[kPlaces + pair / 5] >> pair % 5 * 3 & 0x00070007;
    unsigned places = 0;
    for (unsigned bit = 0; bit < 3; ++bit)
      places |= (coded.word[kPlaces + bit] & 0x80008000) >> (15 - bit);
    return places;
  }

  // A set of values is a bit for each. An index would move the pairs out of registers.
  static bool IsInPair(unsigned value, unsigned pair) { return (value & 0x80008000 >> pair) != 0; }
  static unsigned TakeLowestBit(unsigned& values) {
    const unsigned lowest = values & (0 - values);
    values ^= lowest;
    return lowest;
  }

  // False if those values are too many, or too far away.
  static bool AddEscapes(unsigned& header, const unsigned (&exponents)[kPairs], unsigned outside) {
    const unsigned low = header;
#pragma unroll 1
    for (unsigned shift = 8; outside != 0; shift += 4) {
      const unsigned value = TakeLowestBit(outside);
      unsigned pair = 0;
#pragma unroll
      for (unsigned i = 0; i < kPairs; ++i) pair = IsInPair(value, i) ? exponents[i] : pair;
      const unsigned exponent = value >> 16 == 0 ? pair & 255 : pair >> 16;
      const bool is_near = exponent < low + kWindow + kAbove && exponent + kZero >= low + kAbove;
      if (shift == 32 || (exponent != 0 && !is_near)) return false;
      header |= (exponent == 0    ? kZero
                 : exponent < low ? exponent + kZero - low
                                  : exponent - low - kWindow)
                << shift;
    }
    return true;
  }
};

}  // namespace nccl_gate::allreduce
