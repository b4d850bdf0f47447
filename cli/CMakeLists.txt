gate_library(gate_cli SOURCES command.cc DEPS gate_base CLI11::CLI11)
# CLI11 is slow to optimise, and parsing arguments takes no time.
target_compile_options(gate_cli PUBLIC -O0)

add_subdirectory(explain)
add_subdirectory(tune)

gate_program(nccl-gate DESTINATION bin SOURCES main.cc DEPS gate_cli_explain gate_cli_tune)
