gate_test(net_machine_test SOURCES machine_test.cc DEPS gate_plugin_net gate_cli_doctor)
gate_fuzzer(net_wire_fuzzer SOURCES wire_fuzzer.cc DEPS gate_plugin_net)

add_library(scripted-core SHARED scripted_core.cc)
target_link_libraries(scripted-core PRIVATE gate_core_interface)
set_target_properties(scripted-core PROPERTIES
                      LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")

gate_library(net_peer_main SOURCES peer.cc DEPS gate_core_base gate_core_interface)
add_executable(net_peer scripted_core.cc)
set_target_properties(net_peer PROPERTIES ENABLE_EXPORTS ON)
add_executable(net_peer_with_real_core $<TARGET_OBJECTS:net_peer_main>)
foreach(program net_peer net_peer_with_real_core)
  target_link_libraries(${program} PRIVATE net_peer_main)
  add_dependencies(${program} nccl-net-gate scripted-core)
endforeach()

add_executable(net_collectives collectives.cc)
target_link_libraries(net_collectives PRIVATE gate_cli_ranks)
