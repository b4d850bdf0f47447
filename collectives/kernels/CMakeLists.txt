gate_kernel(gate_collectives_kernels kKernels kernels.cu)
