cmake_minimum_required(VERSION 3.22)
project(example_server LANGUAGES CXX)

find_package(nccl_gate REQUIRED)
find_package(Threads REQUIRED)

# Not FindCUDAToolkit, which insists on a compiler that NVIDIA's runtime wheel does not have.
set(cuda_search HINTS ${CUDAToolkit_ROOT} ENV CUDA_HOME PATHS /usr/local/cuda)
find_path(CUDA_INCLUDE_DIR cuda_runtime.h ${cuda_search} PATH_SUFFIXES include REQUIRED)
find_library(CUDA_RUNTIME cudart_static ${cuda_search} PATH_SUFFIXES lib lib64 REQUIRED)

add_executable(example_server server.cc)
target_compile_features(example_server PRIVATE cxx_std_17)
target_include_directories(example_server SYSTEM PRIVATE "${CUDA_INCLUDE_DIR}")
target_link_libraries(example_server PRIVATE nccl_gate::nccl "${CUDA_RUNTIME}" Threads::Threads
                                             ${CMAKE_DL_LIBS} rt)
