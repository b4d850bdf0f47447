# Defines nccl_gate::nccl, to be linked in place of NCCL: the gate, then NCCL, and both headers.
# nccl_gate::allreduce is the same with the host all-reduce.

get_filename_component(nccl_gate_PREFIX "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)

include("${CMAKE_CURRENT_LIST_DIR}/nccl_gate-nccl.cmake")
if(NOT NCCL_LIBRARY OR NOT NCCL_INCLUDE_DIR)
  set(nccl_gate_FOUND FALSE)
  set(nccl_gate_NOT_FOUND_MESSAGE "NCCL was not found. Set NCCL_ROOT to its directory.")
  return()
endif()

function(_nccl_gate_import target file)
  if(NOT TARGET ${target})
    add_library(${target} SHARED IMPORTED)
    set_target_properties(${target} PROPERTIES
      IMPORTED_LOCATION "${nccl_gate_PREFIX}/lib/${file}"
      IMPORTED_SONAME ${file}
      INTERFACE_INCLUDE_DIRECTORIES "${nccl_gate_PREFIX}/include;${NCCL_INCLUDE_DIR}"
      INTERFACE_LINK_LIBRARIES "${_nccl_gate_link_nccl}")
  endif()
endfunction()
_nccl_gate_import(nccl_gate::nccl libnccl-gate.so.0)
_nccl_gate_import(nccl_gate::allreduce libnccl-gate-allreduce.so.0)
