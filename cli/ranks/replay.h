#pragma once

#include "cli/ranks/captured_work.h"
#include "cli/ranks/rank.h"

namespace nccl_gate {

// Calls of one collective, captured in a CUDA graph as a server captures a step of its model.
// Ranks that share a GPU must meet before they make or destroy one, and after.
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
