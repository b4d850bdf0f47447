gate_library(gate_causes SOURCES cause.cc DEPS gate_base)

gate_library(gate_report SOURCES failure.cc report.cc report_file.cc
             DEPS gate_rules nlohmann_json::nlohmann_json)
