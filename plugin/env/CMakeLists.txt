gate_shared_library(nccl-env-gate SOURCES env_plugin.cc DEPS nccl-gate-core)
