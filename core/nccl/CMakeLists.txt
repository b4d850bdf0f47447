gate_library(gate_nccl SOURCES api.cc driver.cc name_filter.cc plugin_name.cc DEPS gate_base)
