// Defines the kernels that kKernelNames and RanksOfKernel name.
#pragma once

#include "collectives/kernels/gpu_warp.h"
#include "collectives/kernels/reduction.h"

#define NCCL_GATE_SUM_KERNEL(Warp, Format, ranks)                             \
  extern "C" __global__ void Sum##Format##ranks(const KernelArguments call) { \
    Reduction<Warp, Format, ranks>(call).Run(Warp::Index(), Warp::Count());   \
  }

#define NCCL_GATE_SUM_KERNELS_OF(Warp, Format) \
  NCCL_GATE_SUM_KERNEL(Warp, Format, 2)        \
  NCCL_GATE_SUM_KERNEL(Warp, Format, 4)        \
  NCCL_GATE_SUM_KERNEL(Warp, Format, 8)

#define NCCL_GATE_SUM_KERNELS(Warp)      \
  NCCL_GATE_SUM_KERNELS_OF(Warp, Floats) \
  NCCL_GATE_SUM_KERNELS_OF(Warp, Halves) \
  NCCL_GATE_SUM_KERNELS_OF(Warp, Bfloats)
