// Waits that end.
#pragma once

#include "core/base/thread.h"
#include "core/nccl/driver.h"

namespace nccl_gate::allreduce {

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
