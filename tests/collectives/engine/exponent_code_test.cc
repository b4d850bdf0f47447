#include "collectives/kernels/exponent_code.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <bit>
#include <random>

namespace nccl_gate::allreduce {
namespace {

using LaneValues = std::array<uint16_t, 32>;

// Returns whether they were coded. Then the tail is not sent.
bool ExpectToSurvive(const LaneValues& values) {
  auto data = std::bit_cast<LaneData>(values);
  const unsigned displaced = ExponentCode::Encode(data);
  const bool is_coded = !ExponentCode::IsRaw(data);
  if (is_coded) std::fill_n(data.word + ExponentCode::kRows * kLaneWords, kLaneWords, ~0U);
  ExponentCode::Decode(data, is_coded ? 255 : displaced & 255);
  EXPECT_EQ(std::bit_cast<LaneValues>(data), values);
  return is_coded;
}

LaneValues AllOfExponent(int exponent) {
  LaneValues values;
  values.fill(static_cast<uint16_t>(exponent << 7 | 0x55));
  return values;
}

TEST(ExponentCode, KeepsEveryPatternAmongNeighboursOfAnySize) {
  for (unsigned bits = 0; bits <= 0xFFFF && !HasFailure(); ++bits) {
    const int exponent = static_cast<int>(bits >> 7 & 255);
    for (const int distance : {-255, -10, -9, -8, -7, -3, 0, 3, 4, 12, 13, 14, 255}) {
      const int theirs = std::clamp(exponent + distance, 0, 255);
      LaneValues values = AllOfExponent(theirs);
      values[bits % 31 + bits % 2] = bits;
      const bool is_near = exponent == 0 || (exponent <= theirs + 8 && exponent >= theirs - 12);
      EXPECT_TRUE(ExpectToSurvive(values) || !is_near || theirs % 255 == 0)
          << bits << " " << theirs;
    }
  }
}

TEST(ExponentCode, HasRoomForSixEscapes) {
  LaneValues values = AllOfExponent(127);
  for (size_t count = 1; count <= 7; ++count) {
    values[count * 9 % 32] = count % 3 == 0 ? 0x8000 : (count % 3 == 1 ? 119 : 133) << 7;
    EXPECT_EQ(ExpectToSurvive(values), count <= 6) << count;
  }
  EXPECT_TRUE(ExpectToSurvive(AllOfExponent(0)));
}

TEST(ExponentCode, KeepsValuesOfEverySpreadAndSize) {
  std::mt19937 random(1);
  for (int i = 0; i < 100'000 && !HasFailure(); ++i) {
    std::normal_distribution<float> exponents(static_cast<float>(i % 256),
                                              0.5F * static_cast<float>(1 + i % 11));
    LaneValues values;
    for (uint16_t& value : values)
      value = (random() & 0x807F) | std::clamp(static_cast<int>(exponents(random)), 0, 255) << 7;
    ExpectToSurvive(values);
  }
}

TEST(ExponentCode, KeepsRandomBitsAndCodesNearlyAllNormalNumbers) {
  constexpr int kTries = 5000;
  std::mt19937 random(1);
  std::normal_distribution<float> normal;
  int coded = 0;
  for (int i = 0; i < kTries && !HasFailure(); ++i) {
    LaneValues values;
    std::ranges::generate(values, [&] { return random(); });
    ExpectToSurvive(values);
    std::ranges::generate(values, [&] { return std::bit_cast<uint32_t>(normal(random)) >> 16; });
    coded += ExpectToSurvive(values) ? 1 : 0;
  }
  EXPECT_GT(coded, 0.99 * kTries);
}

}  // namespace
}  // namespace nccl_gate::allreduce
