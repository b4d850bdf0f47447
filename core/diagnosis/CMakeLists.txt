gate_library(gate_diagnosis
  SOURCES conf_file.cc library_file.cc library_rules.cc library_search.cc settings_advice.cc
          settings_reader.cc setting_values.cc signatures.cc user_settings.cc
  DEPS gate_policy)
