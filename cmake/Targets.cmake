# The kinds of target in this project. The build tree has the layout of an installed one, so that
# the libraries, the helper and the command find each other in the same way in both.

set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib")
set(CMAKE_BUILD_WITH_INSTALL_RPATH ON)

include_directories("${PROJECT_SOURCE_DIR}" "${PROJECT_SOURCE_DIR}/include")
add_compile_definitions(NCCL_GATE_VERSION="${PROJECT_VERSION}")
add_compile_options(-Wall -Wextra -Wshadow -Wno-missing-field-initializers
                    $<$<BOOL:${NCCL_GATE_WERROR}>:-Werror>)

# Everything that is installed.
add_custom_target(product)

# gate_library(NAME SOURCES ... DEPS ...): a static building block.
function(gate_library name)
  cmake_parse_arguments(ARG "" "" "SOURCES;DEPS" ${ARGN})
  add_library(${name} STATIC ${ARG_SOURCES})
  target_link_libraries(${name} PUBLIC ${ARG_DEPS})
endfunction()

# Hosts bring their own C++ runtime, often an older one.
function(gate_link_runtime_statically name)
  if(NOT NCCL_GATE_SANITIZE)
    target_link_options(${name} PRIVATE -static-libstdc++ -static-libgcc)
  endif()
endfunction()

# gate_shared_library(NAME SOURCES ... DEPS ...): an installed library, for use inside a host process.
function(gate_shared_library name)
  cmake_parse_arguments(ARG "" "" "SOURCES;DEPS" ${ARGN})
  add_library(${name} SHARED ${ARG_SOURCES})
  target_link_libraries(${name} PRIVATE ${ARG_DEPS})
  gate_link_runtime_statically(${name})
  # nodelete: NCCL closes its plugins, and the repairs must outlive that.
  target_link_options(${name} PRIVATE LINKER:-z,nodelete,-z,now,-z,relro
                      "LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map")
  if(NOT NCCL_GATE_SANITIZE)
    target_link_options(${name} PRIVATE LINKER:-z,defs)
  endif()
  set_target_properties(${name} PROPERTIES INSTALL_RPATH "$ORIGIN")
  add_dependencies(product ${name})
  install(TARGETS ${name} LIBRARY DESTINATION lib)
endfunction()

# gate_program(NAME DESTINATION bin|libexec SOURCES ... DEPS ...): an installed program.
function(gate_program name)
  cmake_parse_arguments(ARG "" "DESTINATION" "SOURCES;DEPS" ${ARGN})
  add_executable(${name} ${ARG_SOURCES})
  target_link_libraries(${name} PRIVATE ${ARG_DEPS})
  gate_link_runtime_statically(${name})
  set_target_properties(${name} PROPERTIES
                        RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/${ARG_DESTINATION}")
  add_dependencies(product ${name})
  install(TARGETS ${name} RUNTIME DESTINATION ${ARG_DESTINATION})
endfunction()
