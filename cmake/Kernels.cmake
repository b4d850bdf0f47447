# Kernels are compiled to PTX by NVRTC, which comes as a wheel, so the build needs no CUDA toolkit.

find_program(NCCL_GATE_PYTHON NAMES $ENV{PYTHON} python3 NO_CMAKE_FIND_ROOT_PATH)
execute_process(COMMAND "${PROJECT_SOURCE_DIR}/scripts/fetch-deps.sh" "${NCCL_GATE_DEPS_DIR}" nvrtc
                RESULT_VARIABLE gate_lacks_nvrtc ERROR_QUIET)
if(gate_lacks_nvrtc)
  message(WARNING "NVRTC could not be fetched, so this build has no host all-reduce. "
                  "`scripts/fetch-deps.sh ${NCCL_GATE_DEPS_DIR} nvrtc` shows why.")
endif()

# gate_kernel(TARGET STRING SOURCE HEADER...): a library that defines the source's PTX as
# nccl_gate::allreduce::STRING. That is empty in a build without NVRTC.
function(gate_kernel target string source)
  if(gate_lacks_nvrtc)
    set(output "${CMAKE_CURRENT_BINARY_DIR}/${target}_empty.cc")
    file(CONFIGURE OUTPUT "${output}" CONTENT
         "namespace nccl_gate::allreduce { extern const char ${string}[] = \"\"; }\n")
  else()
    set(output "${CMAKE_CURRENT_BINARY_DIR}/${target}.cc")
    set(script "${PROJECT_SOURCE_DIR}/scripts/compile_kernel.py")
    file(GLOB headers CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/collectives/kernels/*.h")
    add_custom_command(OUTPUT "${output}" VERBATIM DEPENDS ${source} ${ARGN} ${headers} "${script}"
      COMMAND "${NCCL_GATE_PYTHON}" "${script}" "${NCCL_GATE_DEPS_DIR}/nvrtc/lib"
              "${CMAKE_CURRENT_SOURCE_DIR}/${source}" "${PROJECT_SOURCE_DIR}" ${string} "${output}")
  endif()
  gate_library(${target} SOURCES "${output}")
endfunction()
