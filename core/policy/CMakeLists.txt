gate_library(gate_policy SOURCES plan.cc DEPS gate_causes)
