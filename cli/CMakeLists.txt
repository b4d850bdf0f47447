gate_library(gate_cli SOURCES command.cc find_nccl.cc launch.cc local_facts.cc
             DEPS gate_probe gate_report CLI11::CLI11)
# CLI11 is slow to optimise, and parsing arguments takes no time.
target_compile_options(gate_cli PUBLIC -O0)

add_subdirectory(doctor)
add_subdirectory(explain)
add_subdirectory(tune)

gate_program(nccl-gate DESTINATION bin SOURCES main.cc plan_command.cc run_command.cc
             DEPS gate_cli_doctor gate_cli_explain gate_cli_tune)
