gate_library(gate_cli_tune SOURCES command.cc DEPS gate_cli)
