#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <utility>

namespace nccl_gate {

// Best-fit bookkeeping over address ranges that it never touches. Not thread-safe.
class BlockAllocator {
 public:
  static constexpr size_t kAlignment = 512;

  static constexpr size_t Rounded(size_t bytes) {
    return (bytes + kAlignment - 1) / kAlignment * kAlignment;
  }

  // Blocks never span two chunks, even adjacent ones: the driver would refuse to copy across.
  void AddChunk(uint64_t address, size_t bytes);

  // `bytes` is not zero.
  std::optional<uint64_t> Allocate(size_t bytes);
  // `address` came from Allocate.
  void Free(uint64_t address);

  bool IsAllocated(uint64_t address) const;
  size_t SizeOf(uint64_t address) const { return blocks_.at(address).bytes; }
  size_t capacity() const { return capacity_; }

 private:
  struct Block {
    size_t bytes;
    uint64_t chunk;
    bool is_free;
  };
  using Blocks = std::map<uint64_t, Block>;

  // Takes a free neighbour of the same chunk off the free list.
  bool Claim(Blocks::iterator neighbour, uint64_t chunk);

  Blocks blocks_;
  std::set<std::pair<size_t, uint64_t>> free_by_size_;
  size_t capacity_ = 0;
};

}  // namespace nccl_gate
