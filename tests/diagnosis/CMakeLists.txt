gate_library(test_library_image SOURCES library_image.cc)

gate_test(diagnosis_test
  SOURCES bandwidth_test.cc explain_test.cc library_test.cc search_test.cc settings_test.cc
          setup_test.cc
  DEPS gate_cli_explain gate_cli_doctor test_library_image)
target_compile_definitions(diagnosis_test PRIVATE
                           REAL_NCCL="${NCCL_GATE_DEPS_DIR}/nccl/lib/libnccl.so.2")

gate_fuzzer(conf_file_fuzzer SOURCES conf_file_fuzzer.cc DEPS gate_cli_doctor CORPUS conf)
gate_fuzzer(library_file_fuzzer SOURCES library_file_fuzzer.cc
            DEPS gate_core_policy test_library_image)
gate_fuzzer(log_fuzzer SOURCES log_fuzzer.cc DEPS gate_cli_explain CORPUS logs)
