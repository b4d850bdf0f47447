gate_kernel(gate_allreduce_kernel kKernels kernels.cu)
