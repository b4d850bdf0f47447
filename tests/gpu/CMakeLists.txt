foreach(name clients net repairs soak trials tuner)
  gate_script_test(gpu.${name} test_${name}.py)
  set_tests_properties(gpu.${name} PROPERTIES LABELS gpu RUN_SERIAL ON)
endforeach()
