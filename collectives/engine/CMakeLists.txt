gate_folder(USES core/base core/nccl core/profile core/job collectives/kernels)
