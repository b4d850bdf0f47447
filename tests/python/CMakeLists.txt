# An interpreter without the sanitizer's runtime cannot load these libraries.
if(NOT NCCL_GATE_SANITIZE)
  gate_script_test(python_package package_test.py)
  gate_script_test(python_frameworks frameworks_test.py)
  gate_script_test(gpu_release release_gpu_test.py)
  set_tests_properties(gpu_release PROPERTIES LABELS gpu RUN_SERIAL ON)
endif()
