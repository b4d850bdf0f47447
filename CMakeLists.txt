cmake_minimum_required(VERSION 3.22)
project(nccl_gate VERSION 0.1.0 LANGUAGES C CXX)

option(NCCL_GATE_TESTS "Build the tests and benchmarks" OFF)
option(NCCL_GATE_WERROR "Treat warnings as errors" OFF)
set(NCCL_GATE_SANITIZE "" CACHE STRING "Value for -fsanitize=, such as address,undefined")
set(NCCL_GATE_DEPS_DIR "${PROJECT_SOURCE_DIR}/.deps" CACHE PATH "Where fetched build inputs go")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

include(cmake/Toolchain.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Targets.cmake)

add_subdirectory(core)
add_subdirectory(wrapper)
add_subdirectory(plugin)
add_subdirectory(cli)
include(cmake/Package.cmake)

if(NCCL_GATE_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(bench)
endif()
