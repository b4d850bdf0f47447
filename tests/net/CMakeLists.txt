find_package(Python3 REQUIRED COMPONENTS Interpreter)

gate_test(net_machine_test SOURCES machine_test.cc DEPS gate_net)
gate_fuzzer(net_wire_fuzzer SOURCES wire_fuzzer.cc DEPS gate_net)

add_executable(net_peer peer.cc scripted_core.cc)
target_link_libraries(net_peer PRIVATE gate_base)
set_target_properties(net_peer PROPERTIES ENABLE_EXPORTS ON)

# Any library will do as libibverbs.
file(CONFIGURE OUTPUT empty.c CONTENT "int nothing;\n")
add_library(net_empty SHARED "${CMAKE_CURRENT_BINARY_DIR}/empty.c")
set_target_properties(net_empty PROPERTIES OUTPUT_NAME empty
                      LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")
add_dependencies(net_peer nccl-net-gate net_empty)

gate_library(net_gpu_rank SOURCES gpu_rank.cc DEPS gate_nccl)
add_executable(net_collectives collectives.cc)
target_link_libraries(net_collectives PRIVATE net_gpu_rank)

foreach(suite gpu handshake namespace startup transfer)
  add_test(NAME net_${suite}
           COMMAND Python3::Interpreter -B "${CMAKE_CURRENT_SOURCE_DIR}/${suite}_test.py")
  set_tests_properties(net_${suite} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 600
                       ENVIRONMENT "NCCL_GATE_TEST_BUILD=${PROJECT_BINARY_DIR}")
endforeach()
set_tests_properties(net_gpu PROPERTIES LABELS gpu)
