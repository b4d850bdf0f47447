#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "cli/tune/measurer.h"
#include "core/base/process.h"

namespace nccl_gate::tune {

struct WorkerOptions {
  std::string worker;  // The paths of nccl-gate-tune-worker and of two libraries.
  std::string tuner;
  std::string nccl;
  EnvironmentChanges preload;  // What puts the worker under the gate.
  EnvironmentChanges preload_host_all_reduce;
  std::vector<int> devices;  // One rank for each; all visible GPUs when empty.
  std::string devices_to_record;
  uint64_t max_bytes = 0;
  std::chrono::seconds patience{60};  // For one batch. Starting gets three times as long.
};

// Starts a child that runs the batches under the gate, and is killed when one takes too long.
// InvalidArgument means that the options name something that is not there.
absl::StatusOr<std::unique_ptr<Measurer>> StartWorker(const WorkerOptions& options,
                                                      const Setup& setup);

}  // namespace nccl_gate::tune
