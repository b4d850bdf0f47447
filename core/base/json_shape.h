#pragma once

#include <cstddef>
#include <string_view>

#include "absl/status/status.h"

namespace nccl_gate {

inline constexpr size_t kMostJsonLevels = 32;
// The Facts of a host with 64 GPUs have about a tenth of this.
inline constexpr size_t kMostJsonContainers = 50'000;

// Call before parsing a user's JSON. Refuses one that is past these limits, or that repeats a key,
// where the parser would silently keep the last. Syntax errors are left for the parser to report.
absl::Status CheckJsonShape(std::string_view text);

}  // namespace nccl_gate
