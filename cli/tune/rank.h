#pragma once

#include <vector>

#include "cli/tune/measurer.h"
#include "core/nccl/api.h"
#include "core/nccl/driver.h"

namespace nccl_gate::tune {

// One rank of the measuring process, used by one thread.
//
// All ranks must finish one step before any starts the next: allocating and copying wait for the
// whole GPU, and so for a peer's kernel that waits for this rank.
class Rank {
 public:
  Rank(const Driver& driver, const nccl::Api& nccl, int index, int count)
      : driver_(driver), nccl_(nccl), index_(index), count_(count) {}

  absl::Status Allocate(int device, uint64_t max_bytes);
  absl::Status Join(const nccl::UniqueId& id);
  absl::Status ClearOutput(const Batch& batch);
  // Microseconds for each call.
  absl::StatusOr<double> Run(const Batch& batch);
  absl::StatusOr<bool> OutputIsCorrect(const Batch& batch);
  absl::Status Leave();

 private:
  // The count that NCCL's call takes.
  size_t Elements(const Batch& batch) const;
  size_t OutputElements(const Batch& batch) const;
  absl::Status RunCalls(const Batch& batch, int calls);
  nccl::Result Call(const Batch& batch);

  const Driver& driver_;
  const nccl::Api& nccl_;
  int index_;
  int count_;
  nccl::Comm comm_ = nullptr;
  CUstream stream_ = nullptr;
  CUdeviceptr input_ = 0;
  CUdeviceptr output_ = 0;
  std::vector<float> host_;
};

}  // namespace nccl_gate::tune
