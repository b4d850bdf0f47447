// What one thread does to a stripe of a large all-reduce, whoever moves the chunks.
//
// First each rank sends the chunks that the others own. Then it sums its own and sends that. Last,
// it fetches the others' sums. It adds in fp32, in the order of the ranks, and rounds once, as
// reduction.h does.
//
// `Mail` gives the places of a step's chunks: To(owner) of those that this rank sends, and
// From(writer, owner) of those that a peer sent in the step before. A rank's chunk for itself is
// its sum. `Block` supplies what a block's threads do together: see gpu_block.h.
#pragma once

#include "collectives/kernels/chunk.h"
#include "collectives/kernels/formats.h"

namespace nccl_gate::allreduce {

template <typename Block, template <typename> class FormatFor, bool kIsCoded, typename Mail>
class Phases {
 public:
  Phases(const PipelineArguments& call, const Mail& mail) : call_(call), mail_(mail) {}

  void Scatter(unsigned long long stripe, unsigned thread) const {
#pragma unroll 1
    for (unsigned distance = 1; distance < call_.ranks; ++distance) {
      const unsigned owner = call_.Peer(distance);
      const Part part = PartOf(stripe, owner, thread);
      if (part.Exists()) part.Send(part.Read(), mail_.To(owner));
    }
  }

  void Reduce(unsigned long long stripe, unsigned thread) const {
    constexpr unsigned kElements = LaneData::kWords * Format::kInWord;
    const Part part = PartOf(stripe, call_.rank, thread);
    if (!part.Exists()) return;
    float sums[kElements];
    // Adding to this changes no number, not even the sign of a zero.
    for (float& sum : sums) sum = -0.0F;
#pragma unroll 1
    for (unsigned rank = 0; rank < call_.ranks; ++rank) {
      const LaneData data =
          rank == call_.rank ? part.Read() : part.Receive(mail_.From(rank, call_.rank));
#pragma unroll
      for (unsigned i = 0; i < kElements; ++i)
        sums[i] += Format::Widen(data.word[i / Format::kInWord], i % Format::kInWord);
    }
    LaneData result = {};
#pragma unroll
    for (unsigned i = 0; i < kElements; ++i)
      result.word[i / Format::kInWord] |= Format::Narrow(sums[i]) << i % Format::kInWord * 16;
    part.Send(result, mail_.To(call_.rank));
    part.Write(result);
  }

  void Gather(unsigned long long stripe, unsigned thread) const {
#pragma unroll 1
    for (unsigned distance = 1; distance < call_.ranks; ++distance) {
      const unsigned owner = call_.Peer(distance);
      const Part part = PartOf(stripe, owner, thread);
      if (part.Exists()) part.Write(part.Receive(mail_.From(owner, owner)));
    }
  }

 private:
  using Format = FormatFor<Block>;
  using Part = ChunkPart<Block, kIsCoded>;

  Part PartOf(unsigned long long stripe, unsigned owner, unsigned thread) const {
    return Part(call_, stripe * call_.ranks + owner, thread);
  }

  const PipelineArguments& call_;
  const Mail mail_;
};

// Waits until every peer's flag of that index has reached `count`. False on an abort.
template <typename Block>
bool AwaitPeers(const PipelineArguments& call, unsigned index, unsigned count, unsigned threads) {
  constexpr unsigned kPollsPerAbortCheck = 64;
  const bool is_aborted = Block::AnyThread(threads, [&](unsigned peer) {
    if (peer >= call.ranks || peer == call.rank) return false;
    const unsigned* flag = call.FlagOf(peer, index);
#pragma unroll 1
    for (unsigned polls = 1; static_cast<int>(Block::Acquire(flag) - count) < 0; ++polls) {
      if (polls % kPollsPerAbortCheck == 0 && Block::LoadWord(call.is_aborted) != 0) return true;
    }
    return false;
  });
  if (is_aborted) Block::Release(call.has_given_up, 1);
  return !is_aborted;
}

// After an abort this rank's counts are no longer its peers', and what it sent could pass for data.
template <typename Block>
bool HasGivenUp(const PipelineArguments& call, unsigned threads) {
  return Block::AnyThread(threads,
                          [&](unsigned) { return Block::LoadWord(call.has_given_up) != 0; });
}

}  // namespace nccl_gate::allreduce
