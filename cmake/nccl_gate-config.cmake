# Defines nccl_gate::nccl, to be linked in place of NCCL: the gate, then NCCL, and both headers.
# NCCL is looked for under NCCL_ROOT, in the CUDA toolkit and in the system's directories.

get_filename_component(nccl_gate_PREFIX "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)

set(_nccl_gate_search HINTS ${NCCL_ROOT} ENV NCCL_ROOT ENV NCCL_HOME
                      PATHS ${CUDAToolkit_ROOT} ENV CUDA_HOME /usr/local/cuda)
find_library(NCCL_LIBRARY NAMES libnccl.so.2 ${_nccl_gate_search} PATH_SUFFIXES lib lib64)
find_path(NCCL_INCLUDE_DIR nccl.h ${_nccl_gate_search} PATH_SUFFIXES include)
unset(_nccl_gate_search)

if(NOT NCCL_LIBRARY OR NOT NCCL_INCLUDE_DIR)
  set(nccl_gate_FOUND FALSE)
  set(nccl_gate_NOT_FOUND_MESSAGE "NCCL was not found. Set NCCL_ROOT to its directory.")
  return()
endif()

if(NOT TARGET nccl_gate::nccl)
  add_library(nccl_gate::nccl SHARED IMPORTED)
  # Under --as-needed, a program that calls only what the gate defines would lose its own
  # dependency on NCCL, and with it the search path that chooses which NCCL.
  set_target_properties(nccl_gate::nccl PROPERTIES
    IMPORTED_LOCATION "${nccl_gate_PREFIX}/lib/libnccl-gate.so"
    IMPORTED_SONAME libnccl-gate.so
    INTERFACE_INCLUDE_DIRECTORIES "${nccl_gate_PREFIX}/include;${NCCL_INCLUDE_DIR}"
    INTERFACE_LINK_LIBRARIES "-Wl,--push-state,--no-as-needed;${NCCL_LIBRARY};-Wl,--pop-state")
endif()
