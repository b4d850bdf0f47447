gate_library(test_faults SOURCES faults.cc)

file(CONFIGURE OUTPUT soname.c CONTENT "typedef int nothing;\n")
add_library(real_driver_soname SHARED "${CMAKE_CURRENT_BINARY_DIR}/soname.c")
set_target_properties(real_driver_soname PROPERTIES OUTPUT_NAME cuda-real
                      LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")

gate_test_library(fault_layer AS fault-layer/libcuda.so.1 SOURCES layer.cc
                  DEPS test_faults -Wl,--push-state,--no-as-needed real_driver_soname -Wl,--pop-state)
