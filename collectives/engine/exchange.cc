#include "collectives/engine/exchange.h"

#include <fcntl.h>
#include <sys/mman.h>

#include "core/base/file.h"
#include "core/base/numa.h"
#include "core/base/signal_shield.h"

namespace nccl_gate::allreduce {

size_t Exchange::SizeFor(size_t shared_bytes) {
  const size_t bytes = kSharedOffset + shared_bytes;
  const size_t page = getpagesize();
  return (bytes + page - 1) / page * page;
}

UniqueFd Exchange::NewFile(size_t size, int numa_node) {
  const SignalShield shield(SIGXFSZ);
  UniqueFd file(memfd_create("nccl-gate-all-reduce", MFD_CLOEXEC));
  if (file && ftruncate(file.get(), static_cast<off_t>(size)) != 0) file.Reset();
  if (file && numa_node >= 0) {
    // Pages come from the node that asks first. Docker forbids mbind by default.
    const OnNumaNode moved(numa_node);
    if (moved.has_moved()) std::ignore = fallocate(file.get(), 0, 0, static_cast<off_t>(size));
  }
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
