add_subdirectory(base)
add_subdirectory(nccl)
add_subdirectory(probe)
add_subdirectory(report)
add_subdirectory(policy)
add_subdirectory(diagnosis)
add_subdirectory(repair)

gate_shared_library(nccl-gate-core SOURCES entry.cc session.cc
                    DEPS gate_probe gate_repair gate_report)
# With a search path of its own, it could find another libcuda than NCCL does.
set_target_properties(nccl-gate-core PROPERTIES INSTALL_RPATH "")
add_dependencies(nccl-gate-core nccl-gate-helper)
