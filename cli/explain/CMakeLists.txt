gate_library(gate_cli_explain SOURCES command.cc DEPS gate_cli)
