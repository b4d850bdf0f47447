gate_library(gate_policy SOURCES plan.cc DEPS gate_causes)

gate_library(gate_rules
  SOURCES link_rules.cc memory_rules.cc planner.cc policy.cc process_rules.cc shm_rules.cc
  DEPS gate_diagnosis gate_facts gate_nccl)
