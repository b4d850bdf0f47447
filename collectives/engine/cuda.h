// The driver, as the host all-reduce calls it.
#pragma once

#include "core/nccl/driver.h"

namespace nccl_gate::allreduce {

struct Cuda : Driver {
  explicit Cuda(const Driver& driver) : Driver(driver) {}

  decltype(&cuLaunchKernel) launch = NCCL_GATE_DRIVER_CALL(*this, cuLaunchKernel);
  decltype(&cuMemcpyDtoHAsync) to_host = NCCL_GATE_DRIVER_CALL(*this, cuMemcpyDtoHAsync);
  decltype(&cuMemcpyHtoDAsync) to_device = NCCL_GATE_DRIVER_CALL(*this, cuMemcpyHtoDAsync);

  // CUDA 13's header maps these names to later forms, which driver 535 lacks.
  using GetCaptureInfo = CUresult(CUstream, CUstreamCaptureStatus*, cuuint64_t* id, CUgraph*,
                                  const CUgraphNode** tips, size_t* tip_count);
  using AddTips = CUresult(CUstream, CUgraphNode* nodes, size_t count, unsigned flags);
  using ChangeEdges = CUresult(CUgraph, const CUgraphNode* from, const CUgraphNode* to, size_t);
  GetCaptureInfo* get_capture_info = Find<GetCaptureInfo>("cuStreamGetCaptureInfo_v2");
  AddTips* add_tips = Find<AddTips>("cuStreamUpdateCaptureDependencies");
  ChangeEdges* add_edges = Find<ChangeEdges>("cuGraphAddDependencies");
  ChangeEdges* remove_edges = Find<ChangeEdges>("cuGraphRemoveDependencies");
};

// Makes a context the thread's own for a while. One thread may drive several GPUs.
class ContextScope {
 public:
  ContextScope(const Driver& driver, CUcontext context) : driver_(driver) {
    driver.cuCtxGetCurrent(&previous_);
    has_switched_ = previous_ != context;
    if (has_switched_) driver.cuCtxSetCurrent(context);
  }
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;
  ~ContextScope() {
    if (has_switched_) driver_.cuCtxSetCurrent(previous_);
  }

 private:
  const Driver& driver_;
  CUcontext previous_ = nullptr;
  bool has_switched_;
};

// Allocating, freeing and querying would otherwise spoil a graph that the program is capturing.
class OutsideCapture {
 public:
  explicit OutsideCapture(const Driver& driver) : driver_(driver) {
    driver.cuThreadExchangeStreamCaptureMode(&mode_);
  }
  OutsideCapture(const OutsideCapture&) = delete;
  OutsideCapture& operator=(const OutsideCapture&) = delete;
  ~OutsideCapture() { driver_.cuThreadExchangeStreamCaptureMode(&mode_); }

 private:
  const Driver& driver_;
  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

}  // namespace nccl_gate::allreduce
