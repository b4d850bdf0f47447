#include "cli/ranks/captured_work.h"

#include "cli/ranks/rank.h"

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

}  // namespace nccl_gate
