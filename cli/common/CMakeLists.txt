gate_folder(USES core/base core/elf core/facts core/causes core/settings core/profile core/probe core/policy
                 core/report)
target_compile_options(gate_cli_common PRIVATE ${gate_cold_code})
