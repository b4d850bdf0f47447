# Linking against this gives a dependency on whichever libnccl.so.2 the program has, and the build
# needs no NCCL. It is not installed.
file(CONFIGURE OUTPUT nccl_soname.c CONTENT "typedef int nothing;\n")
add_library(nccl_soname SHARED "${CMAKE_CURRENT_BINARY_DIR}/nccl_soname.c")
set_target_properties(nccl_soname PROPERTIES OUTPUT_NAME nccl SOVERSION 2
                      LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")

add_library(gate_wrapper OBJECT c_api.cc nccl_calls.cc next.cc)
# The loader tells RTLD_NEXT's starting point by the return address.
target_compile_options(gate_wrapper PRIVATE -fno-optimize-sibling-calls)

gate_shared_library(nccl-gate-preload DEPS gate_wrapper nccl-gate-core ${CMAKE_DL_LIBS})

# The target's name is taken by the command.
gate_shared_library(nccl-gate-library DEPS gate_wrapper nccl-gate-core ${CMAKE_DL_LIBS}
                    -Wl,--push-state,--no-as-needed nccl_soname -Wl,--pop-state)
set_target_properties(nccl-gate-library PROPERTIES OUTPUT_NAME nccl-gate)
