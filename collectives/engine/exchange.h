// The host memory that the ranks of a communicator share. It is an anonymous file, so it takes no
// room in /dev/shm and goes with the last process that has it.
#pragma once

#include <atomic>
#include <memory>

#include "absl/status/statusor.h"
#include "collectives/kernels/arguments.h"
#include "core/base/process.h"

namespace nccl_gate::allreduce {

// One rank's mapping of it.
class Exchange {
 public:
  // With that many bytes for the kernels.
  static size_t SizeFor(size_t shared_bytes);
  // Empty on a failure. Its pages are on that NUMA node, if this process may run there.
  static UniqueFd NewFile(size_t size, int numa_node = -1);
  static absl::StatusOr<std::unique_ptr<Exchange>> Map(int file, size_t size, int rank);

  Exchange(const Exchange&) = delete;
  Exchange& operator=(const Exchange&) = delete;
  ~Exchange();

  void* memory() const { return header_; }
  size_t size() const { return size_; }
  size_t abort_offset() const { return offsetof(Header, is_aborted) + rank_ * sizeof(unsigned); }
  static constexpr size_t kSharedOffset = 4096;

  // Ends this rank's kernels that wait. Any thread may call it.
  void Abort() { header_->is_aborted[rank_] = 1; }
  bool is_aborted() const { return header_->is_aborted[rank_] != 0; }

 private:
  struct Header {
    std::atomic<unsigned> is_aborted[kMostRanks];
  };

  Exchange(Header* header, size_t size, int rank) : header_(header), size_(size), rank_(rank) {}

  Header* header_;
  size_t size_;
  int rank_;
};

}  // namespace nccl_gate::allreduce
