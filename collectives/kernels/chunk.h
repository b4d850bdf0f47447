// One thread's part of a chunk, in the caller's buffers and on its way. Its rows lie so that a
// warp's accesses are contiguous.
#pragma once

#include "collectives/kernels/exponent_code.h"
#include "collectives/kernels/message.h"

namespace nccl_gate::allreduce {

struct ChunkPlace {
  unsigned char* head;
  unsigned char* tail;
};

template <typename Block, bool kIsCoded>
class ChunkPart {
 public:
  ChunkPart(const PipelineArguments& call, unsigned long long chunk, unsigned thread)
      : call_(call),
        thread_(thread),
        in_message_((chunk * call.chunk_tiles + thread / kLanes) * kTileBytes +
                    1ULL * (thread % kLanes) * kLaneBytes) {}

  // The same for all lanes of a warp.
  bool Exists() const { return in_message_ / kTileBytes * kTileBytes < call_.bytes; }

  // Zeros follow the message's end.
  LaneData Read() const {
    LaneData data;
#pragma unroll
    for (unsigned row = 0; row < kTileRows; ++row) {
      const unsigned long long offset = OffsetOf(row);
      Words words = {};
      if (offset + kLaneBytes <= call_.aligned_bytes) {
        words = *reinterpret_cast<const Words*>(call_.input + offset);
      } else {
        LoadLoose(words, call_.input, offset, LooseBytesAt(offset));
      }
      SetRow(data, row, words);
    }
    return data;
  }

  void Write(const LaneData& data) const {
#pragma unroll
    for (unsigned row = 0; row < kTileRows; ++row) {
      const unsigned long long offset = OffsetOf(row);
      Words words = RowOf(data, row);
      if (offset + kLaneBytes <= call_.aligned_bytes) {
        *reinterpret_cast<Words*>(call_.output + offset) = words;
      } else {
        StoreLoose(words, call_.output, offset, LooseBytesAt(offset));
      }
    }
  }

  void Send(LaneData data, ChunkPlace place) const {
    const unsigned displaced = kIsCoded ? ExponentCode::Encode(data) : 0;
#pragma unroll
    for (unsigned row = 0; row < kHeadRows; ++row)
      Block::Store(RowAt(place, row), RowOf(data, row));
    if (!HasTail(data)) return;
    Block::Store(RowAt(place, kHeadRows), RowOf(data, kHeadRows));
    if (kIsCoded) Block::StoreByte(place.tail + kDisplacedOffset + thread_, displaced);
  }

  LaneData Receive(ChunkPlace place) const {
    LaneData data = {};
#pragma unroll
    for (unsigned row = 0; row < kHeadRows; ++row)
      SetRow(data, row, Block::Load(RowAt(place, row)));
    unsigned displaced = 0;
    if (HasTail(data)) {
      SetRow(data, kHeadRows, Block::Load(RowAt(place, kHeadRows)));
      if (kIsCoded) displaced = Block::LoadByte(place.tail + kDisplacedOffset + thread_);
    }
    if (kIsCoded) ExponentCode::Decode(data, displaced);
    return data;
  }

 private:
  static constexpr unsigned kHeadRows = ExponentCode::kRows;
  static constexpr unsigned kDisplacedOffset = kMostChunkTiles * kRowBytes;

  static Words RowOf(const LaneData& data, unsigned row) {
    Words words;
    for (unsigned i = 0; i < kLaneWords; ++i) words.word[i] = data.word[row * kLaneWords + i];
    return words;
  }
  static void SetRow(LaneData& data, unsigned row, const Words& words) {
    for (unsigned i = 0; i < kLaneWords; ++i) data.word[row * kLaneWords + i] = words.word[i];
  }

  // A link carries a whole row sooner than many bits of one.
  static bool HasTail(const LaneData& sent) {
    if (!kIsCoded) return true;
    const bool is_raw = ExponentCode::IsRaw(sent);
    return Block::HoldsForManyLanes(is_raw) || is_raw;
  }

  Words* RowAt(ChunkPlace place, unsigned row) const {
    const unsigned tile = thread_ / kLanes;
    const bool is_last = row == kHeadRows;
    const unsigned index = is_last ? tile : tile * kHeadRows + row;
    return reinterpret_cast<Words*>(is_last ? place.tail : place.head) +
           (index * kLanes + thread_ % kLanes);
  }
  unsigned long long OffsetOf(unsigned row) const { return in_message_ + 1ULL * row * kRowBytes; }
  unsigned LooseBytesAt(unsigned long long offset) const {
    if (offset >= call_.bytes) return 0;
    return call_.bytes - offset < kLaneBytes ? static_cast<unsigned>(call_.bytes - offset)
                                             : kLaneBytes;
  }

  const PipelineArguments& call_;
  const unsigned thread_;
  const unsigned long long in_message_;
};

}  // namespace nccl_gate::allreduce
