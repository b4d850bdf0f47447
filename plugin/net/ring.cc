#include "plugin/net/ring.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <atomic>
#include <cstring>

#include "core/base/file.h"
#include "core/base/text.h"
#include "plugin/net/ordered_copy.h"

namespace nccl_gate::net {
namespace {

constexpr size_t kCapacity = 256 * kKiB;
// Progress is published this often, so that the two ends copy one message at the same time.
constexpr size_t kStep = 32 * kKiB;

struct Ring {
  // Totals since the start. Apart, because processors fetch cache lines in pairs.
  alignas(128) std::atomic<uint64_t> written;
  alignas(128) std::atomic<uint64_t> read;
  alignas(128) std::byte data[kCapacity];
};
static_assert(std::atomic<uint64_t>::is_always_lock_free);

absl::Status CorruptionError() {
  return absl::DataLossError("the peer left an impossible position in shared memory");
}

// Each end keeps its own position in private memory, and trusts the other's only within bounds.
class RingStream final : public Stream {
 public:
  explicit RingStream(std::shared_ptr<Ring> ring) : ring_(std::move(ring)) {}

  absl::StatusOr<size_t> Write(std::span<const std::byte> head,
                               std::span<const std::byte> body) override {
    const uint64_t start = position_;
    // The reader's position costs a cache miss, so it is fetched only when space seems short.
    if (start + head.size() + body.size() > limit_) {
      const uint64_t read = ring_->read.load(std::memory_order_acquire);
      if (start - read > kCapacity) return CorruptionError();
      limit_ = read + kCapacity;
    }
    while (!head.empty() && position_ < limit_) head = head.subspan(CopyIn(head));
    do {
      if (head.empty() && !body.empty()) body = body.subspan(CopyIn(body));
      if (position_ != start) ring_->written.store(position_, std::memory_order_release);
    } while (!body.empty() && position_ < limit_);
    return position_ - start;
  }

  absl::StatusOr<size_t> Read(std::span<std::byte> into) override {
    limit_ = ring_->written.load(std::memory_order_acquire);
    if (limit_ - position_ > kCapacity) return CorruptionError();
    size_t done = 0;
    while (const size_t count = NextStep(into.size() - done)) {
      CopyInOrder(into.data() + done, ring_->data + position_ % kCapacity, count);
      done += count;
      position_ += count;
      ring_->read.store(position_, std::memory_order_release);
    }
    return done;
  }

 private:
  size_t NextStep(size_t wanted) const {
    return std::min({wanted, kStep, limit_ - position_, kCapacity - position_ % kCapacity});
  }

  size_t CopyIn(std::span<const std::byte> bytes) {
    const size_t count = NextStep(bytes.size());
    std::memcpy(ring_->data + position_ % kCapacity, bytes.data(), count);
    position_ += count;
    return count;
  }

  std::shared_ptr<Ring> ring_;
  uint64_t position_ = 0;
  uint64_t limit_ = 0;  // How far `position_` may go, as last seen.
};

}  // namespace

absl::StatusOr<UniqueFd> CreateRingMemory(size_t rings) {
  UniqueFd memory(memfd_create("nccl-gate-net", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!memory || ftruncate(memory.get(), static_cast<off_t>(rings * sizeof(Ring))) != 0 ||
      fcntl(memory.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
    return ErrnoError("create shared memory");
  }
  return memory;
}

absl::StatusOr<std::vector<std::unique_ptr<Stream>>> MapRings(int memory, size_t rings) {
  const size_t size = rings * sizeof(Ring);
  const int seals = fcntl(memory, F_GET_SEALS);
  struct stat file {};
  if (seals < 0 || (seals & F_SEAL_SHRINK) == 0 || fstat(memory, &file) != 0 ||
      file.st_size != static_cast<off_t>(size)) {
    return absl::DataLossError("the peer's shared memory is unsealed or has the wrong size");
  }
  void* base = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, memory, 0);
  if (base == MAP_FAILED) return ErrnoError("map shared memory");
  // Data loaders fork, and would keep the memory alive.
  madvise(base, size, MADV_DONTFORK);
  const std::shared_ptr<Ring> mapping(static_cast<Ring*>(base),
                                      [size](Ring* first) { munmap(first, size); });
  std::vector<std::unique_ptr<Stream>> streams;
  streams.reserve(rings);
  for (size_t i = 0; i < rings; ++i) {
    streams.push_back(
        std::make_unique<RingStream>(std::shared_ptr<Ring>(mapping, mapping.get() + i)));
  }
  return streams;
}

}  // namespace nccl_gate::net
