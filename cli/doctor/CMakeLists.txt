gate_library(gate_rank SOURCES rank.cc rank_processes.cc DEPS gate_nccl)

gate_program(nccl-gate-self-test DESTINATION libexec SOURCES self_test_main.cc DEPS gate_rank)

gate_library(gate_cli_doctor SOURCES command.cc self_test.cc tables.cc
             DEPS gate_cli gate_net_advice)
add_dependencies(gate_cli_doctor nccl-gate-self-test nccl-gate-preload)
