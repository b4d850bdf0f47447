// The kernels that kCopyNames names.

#include "collectives/kernels/copy_steps.h"
#include "collectives/kernels/gpu_block.h"

using namespace nccl_gate::allreduce;

#define NCCL_GATE_COPY_STEP(name, Format, is_coded)                        \
  extern "C" __global__ void __launch_bounds__(kMostChunkTiles* kLanes, 1) \
      name(const CopyArguments copy) {                                     \
    RunCopyStep<GpuBlock, Format, is_coded>(copy, blockIdx.x);             \
  }

NCCL_GATE_COPY_STEP(StepFloats, Floats, false)
NCCL_GATE_COPY_STEP(StepHalves, Halves, false)
NCCL_GATE_COPY_STEP(StepBfloats, Bfloats, false)
NCCL_GATE_COPY_STEP(StepCodedBfloats, Bfloats, true)

extern "C" __global__ void Meet(const CopyArguments copy) { MeetPeers<GpuBlock>(copy.call); }
