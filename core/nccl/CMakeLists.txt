gate_library(gate_nccl SOURCES api.cc driver.cc DEPS gate_base)
