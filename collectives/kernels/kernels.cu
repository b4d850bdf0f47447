#include "collectives/kernels/entries.h"

using namespace nccl_gate::allreduce;

NCCL_GATE_SUM_KERNELS(GpuWarp)
