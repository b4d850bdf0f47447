// One communicator's part of a group. As under NCCL, it begins when all its streams have come that
// far, and all of them go on when it has ended.
#pragma once

#include <vector>

#include "collectives/engine/engine.h"

namespace nccl_gate::allreduce {

class Turn {
 public:
  explicit Turn(Engine& engine) : engine_(&engine) {}

  void AddStream(CUstream stream);
  // With `sums_beside`, the sums get a stream of their own. Another rank may make a group's calls
  // one by one, so neither the sums nor NCCL's kernels may be queued behind the others.
  absl::Status Begin(bool sums_beside);
  // As Engine::Launch.
  absl::StatusOr<bool> Launch(const AllReduce& sum, tuner::HostShape shape, unsigned step);
  // After NCCL has launched its own calls. It does nothing unless Begin has succeeded.
  absl::Status End();

 private:
  absl::Status Collect() const;  // The first stream follows the others.
  absl::Status Release() const;  // The others follow the first.

  Engine* engine_;
  std::vector<CUstream> streams_;
  CUstream of_sums_ = nullptr;
  bool has_begun_ = false;
};

}  // namespace nccl_gate::allreduce
