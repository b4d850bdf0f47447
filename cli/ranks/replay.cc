#include "cli/ranks/replay.h"

#include <algorithm>
#include <chrono>

namespace nccl_gate {

Replay::Replay(const Rank& rank, const Operation& operation, int calls)
    : rank_(rank), operation_(operation), calls_(calls), graph_(rank.driver, rank.stream, [&] {
        for (int call = 0; call < calls; ++call) rank.Enqueue(operation);
      }) {}

void Replay::Run() const {
  graph_.Launch(rank_.stream);
  rank_.Wait();
}

double Replay::Time() const {
  Operation small = operation_;
  small.bytes = std::min<size_t>(small.bytes, 1024);
  // A broadcast or a reduce lets some ranks run ahead.
  small.collective = tuner::Collective::kAllReduce;
  rank_.Enqueue(small);
  rank_.Wait();
  const auto start = std::chrono::steady_clock::now();
  Run();
  const std::chrono::duration<double, std::micro> elapsed =
      std::chrono::steady_clock::now() - start;
  return elapsed.count() / calls_;
}

}  // namespace nccl_gate
