#pragma once

#include <functional>

#include "core/nccl/driver.h"

namespace nccl_gate {

// What `enqueue` puts on a stream, as a CUDA graph. Failures throw std::runtime_error. Ranks that
// share a GPU must meet before they make or destroy one, and after.
class CapturedWork {
 public:
  CapturedWork(const Driver& driver, CUstream stream, const std::function<void()>& enqueue);
  CapturedWork(const CapturedWork&) = delete;
  CapturedWork& operator=(const CapturedWork&) = delete;
  ~CapturedWork() { driver_.cuGraphExecDestroy(executable_); }

  void Launch(CUstream stream) const;

 private:
  const Driver& driver_;
  CUgraphExec executable_ = nullptr;
};

}  // namespace nccl_gate
