gate_library(gate_net_advice SOURCES advice.cc vendor_plugin.cc DEPS gate_base)
