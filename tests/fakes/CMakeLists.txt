# They move 32 MiB at a time, also in the builds that are not optimised.
add_compile_options(-O2)

gate_test_library(fake_driver AS fake-driver/libcuda.so.1 SOURCES driver.cc DEPS test_faults)
gate_test_library(fake_nvml AS fake-driver/libnvidia-ml.so.1 SOURCES nvml.cc DEPS test_faults)

add_library(refused_calls OBJECT refused_calls.cc)
add_library(stand_in_base OBJECT stand_in.cc static_runtime.cc)
add_library(stand_in_objects OBJECT nccl.cc)
target_link_libraries(stand_in_objects PUBLIC Threads::Threads $<TARGET_OBJECTS:refused_calls>
                                              $<TARGET_OBJECTS:stand_in_base>)
add_dependencies(stand_in_objects refused_calls stand_in_base)
# As released NCCL is linked, and with lazy binding.
gate_test_library(stand_in_nccl AS stand-in/libnccl.so.2 DEPS stand_in_objects)
target_link_options(stand_in_nccl PRIVATE LINKER:-z,now,-z,relro)
gate_test_library(stand_in_nccl_lazy AS stand-in-lazy/libnccl.so.2 DEPS stand_in_objects)
target_link_options(stand_in_nccl_lazy PRIVATE LINKER:-z,lazy)
gate_test_library(stand_in_nccl_shared_runtime AS stand-in-shared-runtime/libnccl.so.2
                  SOURCES shared_runtime.cc DEPS stand_in_objects)
gate_test_library(stand_in_nccl_network AS stand-in-network/libnccl.so.2 SOURCES network_nccl.cc
                  DEPS refused_calls stand_in_base Threads::Threads)

gate_test_library(other_env_plugin AS other-env/libnccl-env.so SOURCES other_env_plugin.cc)
gate_test_library(neighbour AS neighbour/libneighbour.so SOURCES neighbour.cc)
gate_test_library(failing_libc AS failing-libc/libfailing-libc.so SOURCES failing_libc.cc
                  DEPS test_faults)
gate_test_library(firewall AS firewall/libfirewall.so SOURCES firewall.cc)
gate_test_library(starving AS starving/libstarving.so SOURCES starving.cc DEPS Threads::Threads)

gate_library(tuner_host SOURCES tuner_host.cc DEPS gate_core_profile)
gate_test_library(host_memory_driver AS tuner/host-memory/libcuda.so.1
                  SOURCES host_memory_driver.cc host_memory_stream.cc cpu_kernels.cc)
# The kernels' pragmas are for the GPU's compiler.
target_compile_options(host_memory_driver PRIVATE -O1 -Wno-unknown-pragmas)
gate_test_library(host_memory_nccl AS tuner/host-memory/libnccl.so.2 SOURCES host_memory_nccl.cc
                  DEPS tuner_host refused_calls gate_cli_ranks
                       -Wl,--push-state,--no-as-needed host_memory_driver -Wl,--pop-state)
