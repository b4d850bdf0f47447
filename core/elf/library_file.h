#pragma once

#include <set>
#include <string>

#include "absl/status/statusor.h"
#include "core/facts/facts.h"

namespace nccl_gate {

// Reads version, build toolkit and GPU targets from a libnccl file, without loading it.
// Runs in every rank, so it maps nothing and reads little. Fails for a file that is no NCCL.
absl::StatusOr<Library> ReadLibraryFile(const std::string& path);

// NCCL's functions in a shared library's dynamic symbols. All is empty for any other file.
struct NcclSymbols {
  std::set<std::string> imports;  // Without the weak ones, which may be absent.
  std::set<std::string> exports;
  bool has_rpath = false;  // Unlike a RUNPATH, it comes before LD_LIBRARY_PATH.
};
NcclSymbols ReadNcclSymbols(const std::string& path);

}  // namespace nccl_gate
