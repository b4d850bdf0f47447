#pragma once

#include <span>
#include <vector>

#include "collectives/engine/engine.h"

namespace nccl_gate::allreduce {

// One rank's buffers for a series of all-reduces, of which every byte is checked afterwards: the
// results, the inputs and the gaps between them. It lives in the context that is current.
class CheckedSums {
 public:
  struct Case {
    ElementType type;
    size_t elements;
    size_t skew;  // Elements by which the buffers miss a 16-byte boundary.
    bool is_in_place;
  };

  CheckedSums(const Driver& driver, int rank, int ranks)
      : driver_(driver), rank_(rank), ranks_(ranks) {}
  CheckedSums(const CheckedSums&) = delete;
  CheckedSums& operator=(const CheckedSums&) = delete;
  ~CheckedSums();

  // Makes room for cases whose sizes add up to `bytes`.
  absl::Status Allocate(size_t bytes, size_t cases);
  // All ranks pass the same types, counts and seed.
  absl::Status Fill(std::span<const Case> cases, unsigned seed);
  // One for each case, to be enqueued on stream().
  std::span<const AllReduce> sums() const { return sums_; }
  CUstream stream() const { return stream_; }
  // After the stream has ended. DataLoss describes the first element that is wrong.
  absl::Status Verify();

 private:
  const Driver& driver_;
  const int rank_;
  const int ranks_;
  CUstream stream_ = nullptr;
  CUdeviceptr arena_ = 0;
  size_t arena_bytes_ = 0;
  std::vector<AllReduce> sums_;
  std::vector<std::byte> image_;
  std::vector<std::byte> expected_;
};

}  // namespace nccl_gate::allreduce
