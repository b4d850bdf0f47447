#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <thread>

#include "core/base/file.h"

namespace nccl_gate::test {

// The descriptors that this process keeps. Background threads open some for a moment, and close
// their last after the call that ends their work returns. A leaked one is in every count.
inline size_t CountKeptDescriptors() {
  constexpr int kCounts = 10;
  size_t least = SIZE_MAX;
  for (int count = 0; count < kCounts; ++count) {
    std::this_thread::sleep_for(std::chrono::milliseconds(30));
    least = std::min(least, ListDirectory("/proc/self/fd").size());
  }
  return least;
}

}  // namespace nccl_gate::test
