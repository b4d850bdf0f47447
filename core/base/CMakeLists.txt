gate_library(gate_base
  SOURCES descriptor_passing.cc file.cc install_tree.cc loader_paths.cc log.cc process.cc text.cc
          variables.cc
  DEPS absl::cleanup absl::span absl::status absl::statusor absl::str_format absl::strings
       Threads::Threads ${CMAKE_DL_LIBS})

gate_library(gate_json SOURCES json_shape.cc DEPS gate_base nlohmann_json::nlohmann_json)
