# pip installs the build requirements in a directory that is on CMAKE_PREFIX_PATH. The CUDA headers
# lie further down in it.
foreach(prefix IN LISTS CMAKE_PREFIX_PATH)
  if(EXISTS "${prefix}/nvidia/cu13/include/cuda.h")
    set(CUDAToolkit_ROOT "${prefix}/nvidia/cu13")
  endif()
endforeach()
