gate_folder(USES core/base core/ipc core/facts core/causes core/settings core/probe core/policy core/bootstrap
                 core/report cli/common cli/doctor)
target_compile_options(gate_cli_job PRIVATE ${gate_cold_code})
