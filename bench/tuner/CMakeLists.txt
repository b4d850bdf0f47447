add_executable(decision_bench decision_bench.cc
               "${PROJECT_SOURCE_DIR}/tests/plugin/tuner/stand_in_core.cc")
target_link_libraries(decision_bench PRIVATE gate_tuner_plugin test_support benchmark::benchmark)
target_link_options(decision_bench PRIVATE LINKER:--wrap=_Znwm,--wrap=pthread_mutex_lock)

add_executable(served_timer served_timer.cc)
target_link_libraries(served_timer PRIVATE gate_cli_ranks)
gate_link_runtime_statically(served_timer)
