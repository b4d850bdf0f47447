#include "collectives/engine/exchange.h"

#include <sys/mman.h>

#include <algorithm>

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

absl::StatusOr<std::unique_ptr<Exchange>> Exchange::Map(int file, size_t size, int rank) {
  void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (memory == MAP_FAILED) return ErrnoError("mmap");
  // A data loader's forks would keep it alive.
  madvise(memory, size, MADV_DONTFORK);
  return std::unique_ptr<Exchange>(new Exchange(static_cast<Header*>(memory), size, rank));
}

Exchange::~Exchange() { munmap(header_, size_); }

}  // namespace nccl_gate::allreduce
