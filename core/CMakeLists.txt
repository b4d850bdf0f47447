add_subdirectory(base)
add_subdirectory(nccl)
add_subdirectory(report)
add_subdirectory(policy)
