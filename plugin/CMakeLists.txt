add_subdirectory(env)
add_subdirectory(net)
add_subdirectory(tuner)
