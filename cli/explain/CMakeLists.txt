gate_library(gate_cli_explain SOURCES command.cc output.cc
             DEPS gate_cli gate_explain nlohmann_json::nlohmann_json)
