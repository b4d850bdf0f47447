set(worker_sources worker_main.cc batch_runner.cc long_check.cc)
gate_folder(USES core/base core/ipc core/facts core/nccl core/settings core/profile core/policy plugin/tuner cli/common
                 cli/ranks
            EXCEPT ${worker_sources})
target_compile_options(gate_cli_tune PRIVATE ${gate_cold_code})

# From collectives/engine it takes only the check. The sums go through the library, as in a job.
gate_program(nccl-gate-tune-worker DESTINATION libexec SOURCES ${worker_sources}
             DEPS gate_cli_ranks gate_collectives_engine)
