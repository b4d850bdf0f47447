gate_folder(USES core/base core/nccl core/profile core/bootstrap collectives/kernels)
