#include "cli/ranks/elements.h"

#include <bit>
#include <cmath>
#include <cstring>

namespace nccl_gate {

void StoreElement(ElementType type, uint32_t number, std::byte* to) {
  uint32_t bits = std::bit_cast<uint32_t>(static_cast<float>(number));
  if (type == ElementType::kBfloat16) bits >>= 16;
  // A float's exponent has a bias of 127, and a half's one of 15.
  if (type == ElementType::kHalf && number != 0) bits = (bits >> 13) - ((127 - 15) << 10);
  static_assert(std::endian::native == std::endian::little);
  std::memcpy(to, &bits, SizeOf(type));
}

float LoadElement(ElementType type, const std::byte* from) {
  uint32_t bits = 0;
  std::memcpy(&bits, from, SizeOf(type));
  if (type != ElementType::kHalf)
    return std::bit_cast<float>(type == ElementType::kFloat ? bits : bits << 16);
  const auto exponent = static_cast<int>(bits >> 10 & 31);
  const auto fraction = static_cast<float>(bits & 1023);
  if (exponent == 31) return NAN;
  const float size =
      exponent == 0 ? std::ldexp(fraction, -24) : std::ldexp(1024 + fraction, exponent - 25);
  return bits >> 15 == 0 ? size : -size;
}

}  // namespace nccl_gate
