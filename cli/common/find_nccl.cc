#include "cli/common/find_nccl.h"

#include <filesystem>

#include "absl/strings/str_cat.h"
#include "cli/common/library_search.h"
#include "core/elf/library_file.h"
#include "core/settings/variables.h"

namespace nccl_gate::cli {

absl::StatusOr<std::string> FindNccl() {
  if (const std::string chosen = Variable("NCCL_GATE_LIBRARY"); !chosen.empty()) {
    const absl::StatusOr<Library> library = ReadLibraryFile(chosen);
    if (library.ok()) return std::filesystem::absolute(chosen).string();
    return absl::InvalidArgumentError(
        absl::StrCat("NCCL_GATE_LIBRARY must name a libnccl.so.2: ", library.status().message()));
  }
  for (const std::string& path : InstalledNcclPaths()) {
    if (ReadLibraryFile(path).ok()) return path;
  }
  return absl::NotFoundError(
      "found no libnccl.so.2; install one (pip install nvidia-nccl-cu12), or name it in "
      "NCCL_GATE_LIBRARY");
}

}  // namespace nccl_gate::cli
