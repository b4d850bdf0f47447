// The calls of one of the program's groups, from the first until the group's end.
#pragma once

#include <vector>

#include "collectives/engine/turn.h"
#include "collectives/library/host_collectives.h"

namespace nccl_gate::allreduce {

struct SumCall {
  decltype(&ncclAllReduce) nccl;
  ncclComm_t comm;
  cudaStream_t stream;
  AllReduce sum;
  tuner::HostShape shape;
};

class CallGroup {
 public:
  void AddSum(std::shared_ptr<HostCollectives> state, const SumCall& call);
  // One that NCCL has been given. `state` is null for a communicator that NCCL has to itself.
  void AddNcclCall(std::shared_ptr<HostCollectives> state, cudaStream_t stream,
                   ncclResult_t result);

  // Launches the sums, and has `end` launch NCCL's calls.
  ncclResult_t Run(absl::FunctionRef<ncclResult_t()> end);
  // Gives NCCL the sums too, for its estimate.
  ncclResult_t Simulate(absl::FunctionRef<ncclResult_t()> end) const;

 private:
  struct Part {
    std::shared_ptr<HostCollectives> state;
    Turn turn;
    bool has_sums = false;
  };
  size_t PartFor(std::shared_ptr<HostCollectives> state, cudaStream_t stream);
  absl::Status LaunchSums();

  std::vector<Part> parts_;
  std::vector<std::pair<size_t, SumCall>> sums_;  // With their parts.
  bool has_nccl_calls_ = false;
  ncclResult_t refusal_ = ncclSuccess;
};

// Logs a failure.
ncclResult_t ResultOf(const absl::Status& status);

}  // namespace nccl_gate::allreduce
