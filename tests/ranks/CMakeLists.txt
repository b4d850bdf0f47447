add_executable(ranks main.cc scenarios.cc)
target_link_libraries(ranks PRIVATE gate_cli_ranks)
gate_link_runtime_statically(ranks)

foreach(program one_rank communicators)
  add_executable(${program} ${program}.cc)
  target_link_libraries(${program} PRIVATE gate_cli_ranks)
  gate_link_runtime_statically(${program})
endforeach()

# The trials that need two GPUs, as far as one can take them.
add_executable(link_controls link_controls.cc)
target_link_libraries(link_controls PRIVATE gate_core_probe_helper)
gate_link_runtime_statically(link_controls)

add_executable(static_program static_program.cc)
target_link_libraries(static_program PRIVATE stand_in_objects gate_core_nccl)
stand_in_release(static_program 22809 2.28.9)

# The same program, linked so that the loader finds NCCL ahead of the gate.
add_executable(nccl_first static_program.cc)
target_link_libraries(nccl_first PRIVATE -Wl,--no-as-needed stand-in nccl-gate-preload
                                         gate_core_nccl)
set_target_properties(nccl_first PROPERTIES INSTALL_RPATH "${PROJECT_BINARY_DIR}/lib")
