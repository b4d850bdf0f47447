gate_library(gate_causes SOURCES cause.cc DEPS gate_base)
