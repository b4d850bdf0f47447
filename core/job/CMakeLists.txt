gate_folder(USES core/base core/ipc core/nccl core/facts core/causes core/settings core/policy)
