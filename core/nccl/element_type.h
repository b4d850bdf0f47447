// The types of element that servers sum.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "core/nccl/abi.h"

namespace nccl_gate {

enum class ElementType : uint8_t { kFloat, kHalf, kBfloat16 };
inline constexpr std::array kElementTypes = {ElementType::kFloat, ElementType::kHalf,
                                             ElementType::kBfloat16};
inline constexpr std::array kElementTypeNames = {"fp32", "fp16", "bf16"};

constexpr size_t SizeOf(ElementType type) { return type == ElementType::kFloat ? 4 : 2; }

inline ncclDataType_t ToNccl(ElementType type) {
  // nccl.h names bfloat16 only where CUDA's header for it has been included.
  constexpr auto kBfloat16 = static_cast<ncclDataType_t>(9);
  return type == ElementType::kFloat  ? ncclFloat32
         : type == ElementType::kHalf ? ncclFloat16
                                      : kBfloat16;
}

inline std::optional<ElementType> FromNccl(ncclDataType_t nccl_type) {
  for (const ElementType type : kElementTypes) {
    if (ToNccl(type) == nccl_type) return type;
  }
  return std::nullopt;
}

}  // namespace nccl_gate
