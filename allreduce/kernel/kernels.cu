#include "allreduce/kernel/gpu_warp.h"
#include "allreduce/kernel/reduction.h"

using namespace nccl_gate::allreduce;

extern "C" __global__ void SumFloats(const KernelArguments call) {
  Reduction<GpuWarp, Floats>(call).Run(GpuWarp::Index(), GpuWarp::Count());
}

extern "C" __global__ void SumHalves(const KernelArguments call) {
  Reduction<GpuWarp, Halves>(call).Run(GpuWarp::Index(), GpuWarp::Count());
}

extern "C" __global__ void SumBfloats(const KernelArguments call) {
  Reduction<GpuWarp, Bfloats>(call).Run(GpuWarp::Index(), GpuWarp::Count());
}
