#pragma once

#include <sys/types.h>

#include <cstdint>
#include <vector>

namespace nccl_gate {

// What NVML says of one GPU.
struct GpuUse {
  std::vector<pid_t> users;
  uint64_t unlisted_bytes = 0;  // In use, but by no process that it lists.
  bool has_display = false;
  bool is_secret = false;  // As for the parent of a MIG slice.
};

// For each GPU, whether a process outside the job that is asking may be using it. The job is this
// session, and the siblings of `rank`, since torchrun gives each rank a session of its own.
// With a `rank` of zero there is no job, so whatever runs beside the probes is another.
std::vector<bool> AreUsedByOtherJobs(pid_t rank, const std::vector<GpuUse>& gpus);

// Zero when it cannot be read.
pid_t ParentOf(pid_t pid);

}  // namespace nccl_gate
