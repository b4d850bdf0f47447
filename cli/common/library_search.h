#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/facts/facts.h"

namespace nccl_gate {

// The entries of a variable such as PATH, without the empty ones.
std::vector<std::string> DirectoriesIn(const char* variable);

// The distinct libnccl.so.2 files on this machine, the one a program would most likely load first:
// NVIDIA's wheels in the active Python environment, LD_LIBRARY_PATH, conda, the loader's cache,
// then the system's and CUDA's directories. Starts no process.
std::vector<std::string> InstalledNcclPaths();

// The first of them that has code for these GPUs and against which JudgeLibrary has nothing.
std::optional<Library> FindFitLibrary(const Machine& machine);

// The libnccl.so.2 that NCCL_GATE_LIBRARY names, or else the one that a program started here would
// most likely load. NotFound if there is none; InvalidArgument if the variable names no NCCL.
absl::StatusOr<std::string> FindNccl();

}  // namespace nccl_gate
