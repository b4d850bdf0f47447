// The kernels that kPipelineNames names.

#include "collectives/kernels/gpu_block.h"
#include "collectives/kernels/pipeline.h"

using namespace nccl_gate::allreduce;

#define NCCL_GATE_PIPELINE(name, Format, is_coded)                         \
  extern "C" __global__ void __launch_bounds__(kMostChunkTiles* kLanes, 1) \
      name(const PipelineArguments call) {                                 \
    RunPipeline<GpuBlock, Format, is_coded>(call, blockIdx.x, gridDim.x);  \
  }

NCCL_GATE_PIPELINE(PipeFloats, Floats, false)
NCCL_GATE_PIPELINE(PipeHalves, Halves, false)
NCCL_GATE_PIPELINE(PipeBfloats, Bfloats, false)
NCCL_GATE_PIPELINE(PipeCodedBfloats, Bfloats, true)
