#pragma once

#include <functional>

#include "cli/ranks/rank.h"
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

// Calls of one collective, captured in a CUDA graph as a server captures a step of its model.
class Replay {
 public:
  Replay(const Rank& rank, const Operation& operation, int calls);

  // Launches the graph and waits for it.
  void Run() const;
  // The mean of its calls, in microseconds, after a small call that lines the ranks up.
  double Time() const;

 private:
  const Rank& rank_;
  Operation operation_;
  int calls_;
  CapturedWork graph_;
};

}  // namespace nccl_gate
