// Waits that end.
#pragma once

#include <thread>

#include "core/base/process.h"
#include "core/nccl/driver.h"

namespace nccl_gate::allreduce {

// Polls until `is_done` holds. False if it does not within `patience`.
bool AwaitCondition(auto is_done, Clock::duration patience) {
  const Clock::time_point deadline = Clock::now() + patience;
  for (; !is_done(); std::this_thread::sleep_for(std::chrono::microseconds(100))) {
    if (Clock::now() >= deadline) return false;
  }
  return true;
}

// For work that takes milliseconds.
inline absl::Status AwaitStream(const Driver& driver, CUstream stream,
                                Clock::duration patience = std::chrono::seconds(10)) {
  CUresult result = CUDA_SUCCESS;
  const auto is_done = [&] {
    result = driver.cuStreamQuery(stream);
    return result != CUDA_ERROR_NOT_READY;
  };
  if (AwaitCondition(is_done, patience)) return driver.Check(result, "cuStreamQuery");
  return absl::DeadlineExceededError("the GPU did not finish in time");
}

}  // namespace nccl_gate::allreduce
