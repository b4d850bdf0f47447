#include "cli/ranks/captured_work.h"

#include <algorithm>
#include <chrono>

namespace nccl_gate {

CapturedWork::CapturedWork(const Driver& driver, CUstream stream,
                           const std::function<void()>& enqueue)
    : driver_(driver) {
  ThrowIfFailed(
      NCCL_GATE_CHECKED(driver, cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
  enqueue();
  CUgraph graph = nullptr;
  ThrowIfFailed(NCCL_GATE_CHECKED(driver, cuStreamEndCapture, stream, &graph));
  ThrowIfFailed(NCCL_GATE_CHECKED(driver, cuGraphInstantiateWithFlags, &executable_, graph, 0));
  driver.cuGraphDestroy(graph);
  // The first launch would otherwise do this, in the time that is measured.
  ThrowIfFailed(NCCL_GATE_CHECKED(driver, cuGraphUpload, executable_, stream));
  ThrowIfFailed(NCCL_GATE_CHECKED(driver, cuStreamSynchronize, stream));
}

void CapturedWork::Launch(CUstream stream) const {
  ThrowIfFailed(driver_.Check(driver_.cuGraphLaunch(executable_, stream), "cuGraphLaunch"));
}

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
