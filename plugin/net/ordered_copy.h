#pragma once

#include <atomic>
#include <cstddef>
#include <cstring>

#ifdef __x86_64__
#include <emmintrin.h>
#endif

namespace nccl_gate::net {

// Copies into a buffer that the GPU may be watching. NCCL's LL and LL128 protocols take data as
// present once the flag behind it is, and memcpy is free to store the end of a block first.
inline void CopyInOrder(std::byte* to, const std::byte* from, size_t size) {
  size_t done = 0;
#ifdef __x86_64__
  constexpr size_t kLine = 64;
  constexpr size_t kAhead = 16 * kLine;
  for (; done + kLine <= size; done += kLine) {
    if (done + kAhead < size) {
      __builtin_prefetch(from + done + kAhead);
      __builtin_prefetch(to + done + kAhead, 1);
    }
#pragma GCC unroll 4
    for (size_t at = 0; at < kLine; at += sizeof(__m128i)) {
      _mm_storeu_si128(reinterpret_cast<__m128i_u*>(to + done + at),
                       _mm_loadu_si128(reinterpret_cast<const __m128i_u*>(from + done + at)));
      std::atomic_signal_fence(std::memory_order_release);
    }
  }
  for (; done < size; ++done) static_cast<volatile std::byte*>(to)[done] = from[done];
#else
  // Other processors reorder plain stores anyway, those of the kernel's socket code too.
  std::memcpy(to + done, from, size);
#endif
}

}  // namespace nccl_gate::net
