gate_folder(USES core/base core/ipc core/elf core/nccl core/settings core/policy core/comm)
