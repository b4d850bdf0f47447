gate_library(gate_diagnosis
  SOURCES conf_file.cc library_file.cc library_rules.cc library_search.cc settings_advice.cc
          settings_reader.cc setting_values.cc signatures.cc user_settings.cc
  DEPS gate_policy)

# Only the command needs this part.
gate_library(gate_explain
  SOURCES explanation.cc log_cleaner.cc log_message.cc log_scanner.cc sites.cc
  DEPS gate_diagnosis)
