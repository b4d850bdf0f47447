gate_library(gate_tuner_profile
  SOURCES byte_size.cc csv_rules.cc profile.cc profile_json.cc rule.cc
  DEPS gate_json)

gate_library(gate_tuner
  SOURCES cost_table.cc rule_index.cc setup.cc tuner.cc vendor.cc vendor_library.cc
  DEPS gate_nccl gate_tuner_profile)

# The part that calls the core. The tests also link it against a core whose verdict they choose.
add_library(gate_tuner_plugin OBJECT plugin.cc start.cc)
target_link_libraries(gate_tuner_plugin PUBLIC gate_tuner)

gate_shared_library(nccl-tuner-gate DEPS gate_tuner_plugin nccl-gate-core)
