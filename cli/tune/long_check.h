#pragma once

#include <vector>

#include "cli/ranks/rank_processes.h"
#include "cli/tune/measurer.h"
#include "collectives/engine/checked_sums.h"

namespace nccl_gate::tune {

// One rank's part in the long check of the host all-reduce. A wrong element throws, as any
// failure does.
class LongCheck {
 public:
  LongCheck(const Rank& rank, Meeting& meeting, std::vector<tuner::HostRange> ranges);

  // Sums of random sizes, types and alignments, while copies fill the link in both directions.
  // Odd series run in a graph, and the others with pauses that put the ranks out of step.
  Measurement Run(uint32_t series);

 private:
  std::vector<allreduce::CheckedSums::Case> ChooseCases(uint32_t series) const;
  void EnqueueSums(bool pauses, uint32_t series) const;
  void StartTraffic() const;

  const Rank& rank_;
  Meeting& meeting_;
  const std::vector<tuner::HostRange> ranges_;
  allreduce::CheckedSums sums_;
  void* host_traffic_ = nullptr;
  CUdeviceptr device_traffic_ = 0;
  CUstream upward_ = nullptr;
  CUstream downward_ = nullptr;
};

}  // namespace nccl_gate::tune
