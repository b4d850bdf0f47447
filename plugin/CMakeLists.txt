add_subdirectory(net)
add_subdirectory(tuner)
