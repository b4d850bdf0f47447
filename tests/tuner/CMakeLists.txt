set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}/lib")

gate_library(tuner_host SOURCES tuner_host.cc DEPS gate_core_profile)

add_library(nccl-tuner-stand-in MODULE stand_in_core.cc)
target_link_libraries(nccl-tuner-stand-in PRIVATE gate_tuner_plugin)
target_link_options(nccl-tuner-stand-in PRIVATE
                    "LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map")

gate_test(tuner_test
  SOURCES formats_test.cc plugin_test.cc properties_test.cc settings_search_test.cc
          sweep_test.cc
  DEPS gate_cli_tune gate_core_interface tuner_host)
add_dependencies(tuner_test nccl-tuner-stand-in)
set_target_properties(tuner_test PROPERTIES INSTALL_RPATH "${CMAKE_LIBRARY_OUTPUT_DIRECTORY}")
foreach(version RANGE 2 6)
  add_library(nccl-tuner-acme${version} MODULE fake_vendor.cc)
  target_compile_definitions(nccl-tuner-acme${version} PRIVATE ABI_VERSION=${version})
  add_dependencies(tuner_test nccl-tuner-acme${version})
endforeach()

function(host_memory_library name file)
  add_library(${name} SHARED ${name}.cc ${ARGN})
  set_target_properties(${name} PROPERTIES OUTPUT_NAME ${file} PREFIX "" SUFFIX ""
                        LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}/host-memory")
endfunction()
host_memory_library(host_memory_driver libcuda.so.1 host_memory_stream.cc ../allreduce/cpu_kernels.cc)
# The kernels are too slow without optimisation, and their pragmas are for the GPU's compiler.
target_compile_options(host_memory_driver PRIVATE -O1 -Wno-unknown-pragmas)
target_link_options(host_memory_driver PRIVATE LINKER:-Bsymbolic-functions)
host_memory_library(host_memory_nccl libnccl.so.2)
target_link_libraries(host_memory_nccl PRIVATE tuner_host refused_calls gate_cli_ranks)
target_link_libraries(host_memory_nccl PRIVATE
                      -Wl,--push-state,--no-as-needed host_memory_driver -Wl,--pop-state)

add_executable(communicators communicators.cc)
target_link_libraries(communicators PRIVATE gate_cli_ranks)

gate_test(tune_command_test SOURCES tune_command_test.cc DEPS gate_core_profile)
add_dependencies(tune_command_test product host_memory_driver host_memory_nccl nccl-tuner-acme4)

gate_fuzzer(csv_rules_fuzzer SOURCES csv_rules_fuzzer.cc DEPS gate_core_profile CORPUS samples)
gate_fuzzer(profile_fuzzer SOURCES profile_fuzzer.cc DEPS gate_core_profile CORPUS samples)
