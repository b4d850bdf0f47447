# Finds what is installed, and fetches the rest into NCCL_GATE_DEPS_DIR.

function(gate_fetch part)
  execute_process(
    COMMAND "${PROJECT_SOURCE_DIR}/scripts/fetch-deps.sh" "${NCCL_GATE_DEPS_DIR}" ${part}
    COMMAND_ERROR_IS_FATAL ANY)
endfunction()

find_package(Threads REQUIRED)
find_package(nlohmann_json 3.10 QUIET)
find_package(CLI11 2.0 QUIET)
if(NOT nlohmann_json_FOUND OR NOT CLI11_FOUND)
  gate_fetch(headers)
  find_package(nlohmann_json 3.10 REQUIRED PATHS "${NCCL_GATE_DEPS_DIR}/headers")
  find_package(CLI11 2.0 REQUIRED PATHS "${NCCL_GATE_DEPS_DIR}/headers")
endif()

# An installed abseil serves only if it can be hidden inside the libraries. Debian's cannot.
if(NOT EXISTS "${NCCL_GATE_DEPS_DIR}/abseil")
  find_file(ABSEIL_CONFIG abslTargets.cmake PATH_SUFFIXES cmake/absl lib/cmake/absl lib64/cmake/absl
            "lib/${CMAKE_LIBRARY_ARCHITECTURE}/cmake/absl" PATHS ${CMAKE_PREFIX_PATH} /usr/local /usr)
  if(ABSEIL_CONFIG)
    file(STRINGS "${ABSEIL_CONFIG}" static_abseil REGEX "absl::strings STATIC")
  endif()
endif()
if(static_abseil)
  get_filename_component(abseil_package "${ABSEIL_CONFIG}" DIRECTORY)
  find_package(absl REQUIRED PATHS "${abseil_package}" NO_DEFAULT_PATH)
else()
  gate_fetch(abseil)
  set(ABSL_PROPAGATE_CXX_STD ON)
  add_subdirectory("${NCCL_GATE_DEPS_DIR}/abseil" abseil EXCLUDE_FROM_ALL)
  include_directories(SYSTEM "${NCCL_GATE_DEPS_DIR}/abseil")
endif()

# Headers only: the gate links no CUDA library.
foreach(header cuda nvml)
  string(TOUPPER "NCCL_GATE_${header}_INCLUDE_DIR" variable)
  find_path(${variable} ${header}.h
            HINTS "${NCCL_GATE_DEPS_DIR}/cuda" ${CUDAToolkit_ROOT} ENV CUDA_HOME
            PATHS /usr/local/cuda PATH_SUFFIXES include NO_CMAKE_FIND_ROOT_PATH)
  if(NOT ${variable})
    gate_fetch(cuda)
    set(${variable} "${NCCL_GATE_DEPS_DIR}/cuda/include" CACHE PATH "" FORCE)
  endif()
  include_directories(SYSTEM "${${variable}}")
endforeach()
