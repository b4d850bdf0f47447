gate_folder(USES core/base core/ipc core/nccl core/causes core/policy)
