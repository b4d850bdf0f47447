file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_library(gate_allreduce_library OBJECT ${sources})
# It uses core/base, core/nccl, core/settings and core/profile through allreduce/engine.
target_link_libraries(gate_allreduce_library PUBLIC gate_allreduce_engine gate_core_interface)

# Each is the wrapper of the same kind, with nccl-gate-core behind it, and this folder besides.
gate_wrapper_libraries(nccl-gate-allreduce nccl-gate-allreduce-preload gate_allreduce_library)
