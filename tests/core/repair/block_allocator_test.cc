#include "core/repair/block_allocator.h"

#include <gtest/gtest.h>

#include <random>

namespace nccl_gate {
namespace {

TEST(BlockAllocatorProperty, BlocksAreAlignedDisjointWithinOneChunkAndAllComeBack) {
  constexpr uint64_t kChunk = 1 << 18;
  constexpr int kChunks = 3;
  for (int seed = 0; seed < 50; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    BlockAllocator allocator;
    for (int chunk = 1; chunk <= kChunks; ++chunk) allocator.AddChunk(chunk * kChunk, kChunk);

    std::map<uint64_t, uint64_t> end_by_start;
    for (int step = 0; step < 2000; ++step) {
      if (!end_by_start.empty() && random() % 5 < 2) {
        const auto victim =
            std::next(end_by_start.begin(), static_cast<int>(random() % end_by_start.size()));
        allocator.Free(victim->first);
        ASSERT_FALSE(allocator.IsAllocated(victim->first));
        end_by_start.erase(victim);
        continue;
      }
      const size_t bytes = 1 + random() % (1U << random() % 17);
      const uint64_t start = allocator.Allocate(bytes).value_or(0);
      if (start == 0) continue;
      ASSERT_EQ(start % BlockAllocator::kAlignment, 0U);
      ASSERT_EQ(start / kChunk, (start + bytes - 1) / kChunk);
      const auto next = end_by_start.lower_bound(start);
      ASSERT_TRUE(next == end_by_start.end() || start + bytes <= next->first);
      ASSERT_TRUE(next == end_by_start.begin() || std::prev(next)->second <= start);
      end_by_start[start] = start + bytes;
    }

    for (const auto& [start, end] : end_by_start) allocator.Free(start);
    EXPECT_FALSE(allocator.Allocate(kChunk + 1));
    for (int chunk = 0; chunk < kChunks; ++chunk) EXPECT_TRUE(allocator.Allocate(kChunk));
  }
}

}  // namespace
}  // namespace nccl_gate
