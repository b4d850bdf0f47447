#include "allreduce/engine/exchange.h"

#include <sys/mman.h>

#include "allreduce/engine/waiting.h"
#include "core/base/file.h"
#include "core/base/signal_shield.h"

namespace nccl_gate::allreduce {

size_t Exchange::SizeFor(int ranks, size_t capacity) {
  const size_t bytes = kSlotsOffset + size_t{PiecesOf(capacity)} * kBuffers * ranks * kSlotBytes;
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
