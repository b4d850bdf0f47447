# What other projects build against. Both files find the tree from their own place, so it can move.

include(CMakePackageConfigHelpers)
write_basic_package_version_file(nccl_gate-config-version.cmake COMPATIBILITY AnyNewerVersion)
configure_file(cmake/nccl-gate.pc.in nccl-gate.pc @ONLY)

install(DIRECTORY include/nccl_gate DESTINATION include)
install(FILES cmake/nccl_gate-config.cmake "${PROJECT_BINARY_DIR}/nccl_gate-config-version.cmake"
        DESTINATION lib/cmake/nccl_gate)
install(FILES "${PROJECT_BINARY_DIR}/nccl-gate.pc" DESTINATION lib/pkgconfig)
install(FILES LICENSE DESTINATION share/doc/nccl-gate)
