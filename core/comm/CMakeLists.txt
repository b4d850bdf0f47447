gate_folder(USES core/base core/elf core/nccl core/settings core/profile core/policy core/bootstrap)
