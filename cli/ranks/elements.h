// The elements that a collective is checked with.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/nccl/element_type.h"

namespace nccl_gate {

// Every whole number up to this is exact, and so are sums that stay within it, in any order.
constexpr uint32_t LargestExact(ElementType type) {
  return type == ElementType::kFloat ? 1 << 24 : type == ElementType::kHalf ? 2048 : 256;
}

// For such a number.
void StoreElement(ElementType type, uint32_t number, std::byte* to);
float LoadElement(ElementType type, const std::byte* from);

}  // namespace nccl_gate
