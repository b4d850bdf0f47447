#include "collectives/engine/exchange.h"

#include <sys/mman.h>

#include <algorithm>

#include "collectives/engine/waiting.h"
#include "core/base/file.h"
#include "core/base/signal_shield.h"

namespace nccl_gate::allreduce {

SlotLayout::SlotLayout(int ranks, size_t capacity)
    : pieces(PiecesOf(capacity)),
      bytes(pieces * kBuffers * ranks * kSlotBytes),
      per_peer_pieces(ranks > 2 ? std::min<size_t>(pieces, PiecesOf(kMostPerPeerBytes)) : 0),
      per_peer_bytes(per_peer_pieces * kBuffers * ranks * ranks * kSlotBytes) {}

size_t Exchange::SizeFor(int ranks, size_t capacity) {
  const SlotLayout layout(ranks, capacity);
  const size_t bytes = kSlotsOffset + layout.bytes + layout.per_peer_bytes;
  const size_t page = getpagesize();
  return (bytes + page - 1) / page * page;
}

UniqueFd Exchange::NewFile(size_t size) {
  const SignalShield shield(SIGXFSZ);
  UniqueFd file(memfd_create("nccl-gate-all-reduce", MFD_CLOEXEC));
  if (file && ftruncate(file.get(), static_cast<off_t>(size)) != 0) file.Reset();
  return file;
}

absl::StatusOr<std::unique_ptr<Exchange>> Exchange::Map(int file, size_t size, int rank,
                                                        int ranks) {
  void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (memory == MAP_FAILED) return ErrnoError("mmap");
  // A data loader's forks would keep it alive.
  madvise(memory, size, MADV_DONTFORK);
  return std::unique_ptr<Exchange>(new Exchange(static_cast<Header*>(memory), size, rank, ranks));
}

Exchange::~Exchange() { munmap(header_, size_); }

bool Exchange::AllSay(Question question, bool yes, Clock::duration patience) {
  constexpr unsigned kNo = 1U << kMostRanks;
  const unsigned all = (1U << ranks_) - 1;
  const unsigned own = 1U << rank_;
  std::atomic<unsigned>& votes = header_->votes[question];
  // Neither outcome can change: no vote is added to `all`, and none takes `kNo` away.
  const auto vote = [&](bool is_yes) {
    unsigned seen = votes;
    while (seen != all &&
           !votes.compare_exchange_weak(seen, seen | (is_yes && (seen & own) == 0 ? own : kNo))) {
    }
  };
  vote(yes);
  if (!AwaitCondition([&] { return votes == all || (votes & kNo) != 0; }, patience)) vote(false);
  return votes == all;
}

}  // namespace nccl_gate::allreduce
