file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_library(gate_collectives_library OBJECT ${sources})
# It uses core/base, core/nccl, core/settings and core/profile through collectives/engine.
target_link_libraries(gate_collectives_library PUBLIC gate_collectives_engine gate_core_interface)

# Each is the wrapper of the same kind, with nccl-gate-core behind it, and this folder besides.
gate_wrapper_libraries(nccl-gate-allreduce nccl-gate-allreduce-preload gate_collectives_library)
