gate_folder(USES core/base core/policy core/nccl core/settings core/profile EXCEPT plugin.cc start.cc)

# The part that calls the core. The tests also link it against a core whose answers they choose.
add_library(gate_tuner_plugin OBJECT plugin.cc start.cc)
target_link_libraries(gate_tuner_plugin PUBLIC gate_plugin_tuner gate_core_interface)

gate_shared_library(nccl-tuner-gate DEPS gate_tuner_plugin nccl-gate-core)
