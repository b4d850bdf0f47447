add_executable(host_sums host_sums.cc mixed_work.cc lifetimes.cc)
target_link_libraries(host_sums PRIVATE gate_cli_ranks gate_allreduce_engine)
gate_link_runtime_statically(host_sums)

gate_kernel(soak_kernels kSoakKernels soak_kernels.cu soak_step.h)
add_executable(host_soak soak.cc)
target_link_libraries(host_soak PRIVATE gate_cli_ranks gate_allreduce_engine soak_kernels)
gate_link_runtime_statically(host_soak)

gate_test(engine_test SOURCES engine_test.cc DEPS gate_allreduce_engine)
add_dependencies(engine_test host_memory_driver)
