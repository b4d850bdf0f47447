gate_folder(USES core/base core/ipc core/elf core/nccl core/facts core/settings core/profile)
