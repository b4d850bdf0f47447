// Enqueues a pipeline whose chunks the copy engines move: see collectives/kernels/copy_steps.h.
// On some hosts a kernel's own loads get a small part of the link's speed.
#pragma once

#include "collectives/engine/launch_order.h"
#include "collectives/engine/pipelined_sums.h"
#include "collectives/kernels/copy_arguments.h"

namespace nccl_gate::allreduce {

class CopiedSums {
 public:
  // `to_host` turns an address that the GPU has for the rings into the CPU's.
  CopiedSums(const Cuda& cuda, const Rings& rings, uintptr_t to_host, LaunchOrder& order)
      : cuda_(cuda), kernels_(cuda), rings_(rings), to_host_(to_host), order_(order) {}
  CopiedSums(const CopiedSums&) = delete;
  CopiedSums& operator=(const CopiedSums&) = delete;
  ~CopiedSums();

  absl::Status Open();
  // Enqueues that step of each stream, and says whether the sum has another.
  absl::StatusOr<bool> Launch(const AllReduce& sum, tuner::HostShape shape, CUstream stream,
                              unsigned step) const;

 private:
  absl::Status Send(const CopyArguments& copy, CUstream stream) const;
  absl::Status Meet(CopyArguments copy, CUstream stream) const;
  absl::Status Fetch(const CopyArguments& copy, CUstream stream) const;
  void* InSlot(const CopyArguments& copy, unsigned writer, unsigned owner) const;

  const Cuda& cuda_;
  KernelSet kernels_;
  const Rings rings_;
  const uintptr_t to_host_;
  LaunchOrder& order_;
  CUdeviceptr boxes_ = 0;
  CUevent last_meeting_ = nullptr;
};

}  // namespace nccl_gate::allreduce
