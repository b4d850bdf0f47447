#pragma once

#include <string>

namespace nccl_gate::net {

// How many busy threads a rank can add without taking CPUs from the job: the calling thread's
// CPUs, cut to the container's quota and shared among the GPUs, less those that NCCL keeps busy.
int SpareCpus();

// The same for a given number of CPUs. `root` is where /proc, /sys and /dev are found.
int SpareCpus(int cpus, const std::string& root);

}  // namespace nccl_gate::net
