#include "core/repair/block_allocator.h"

namespace nccl_gate {

void BlockAllocator::AddChunk(uint64_t address, size_t bytes) {
  blocks_[address] = {bytes, address, true};
  free_by_size_.emplace(bytes, address);
  capacity_ += bytes;
}

std::optional<uint64_t> BlockAllocator::Allocate(size_t bytes) {
  bytes = Rounded(bytes);
  const auto fit = free_by_size_.lower_bound({bytes, 0});
  if (fit == free_by_size_.end()) return std::nullopt;
  const uint64_t address = fit->second;
  Block& block = blocks_.at(address);
  if (const size_t rest = block.bytes - bytes; rest != 0) {
    blocks_[address + bytes] = {rest, block.chunk, true};
    free_by_size_.emplace(rest, address + bytes);
  }
  free_by_size_.erase(fit);
  block.bytes = bytes;
  block.is_free = false;
  return address;
}

bool BlockAllocator::Claim(Blocks::iterator neighbour, uint64_t chunk) {
  if (!neighbour->second.is_free || neighbour->second.chunk != chunk) return false;
  free_by_size_.erase({neighbour->second.bytes, neighbour->first});
  return true;
}

void BlockAllocator::Free(uint64_t address) {
  auto block = blocks_.find(address);
  const uint64_t chunk = block->second.chunk;
  const auto absorb_next = [&] {
    block->second.bytes += std::next(block)->second.bytes;
    blocks_.erase(std::next(block));
  };
  if (std::next(block) != blocks_.end() && Claim(std::next(block), chunk)) absorb_next();
  if (block != blocks_.begin() && Claim(std::prev(block), chunk)) {
    --block;
    absorb_next();
  }
  block->second.is_free = true;
  free_by_size_.emplace(block->second.bytes, block->first);
}

bool BlockAllocator::IsAllocated(uint64_t address) const {
  const auto block = blocks_.find(address);
  return block != blocks_.end() && !block->second.is_free;
}

}  // namespace nccl_gate
