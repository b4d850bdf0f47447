#include "cli/find_nccl.h"

#include <filesystem>

#include "absl/strings/str_cat.h"
#include "core/base/variables.h"
#include "core/diagnosis/library_file.h"
#include "core/diagnosis/library_search.h"

namespace nccl_gate::cli {

absl::StatusOr<std::string> FindNccl() {
  if (const std::string chosen = Variable(kLibraryVariable); !chosen.empty()) {
    const absl::StatusOr<Library> library = ReadLibraryFile(chosen);
    if (library.ok()) return std::filesystem::absolute(chosen).string();
    return absl::InvalidArgumentError(
        absl::StrCat(kLibraryVariable, " must name a libnccl.so.2: ", library.status().message()));
  }
  for (const std::string& path : InstalledNcclPaths()) {
    if (ReadLibraryFile(path).ok()) return path;
  }
  return absl::NotFoundError(absl::StrCat(
      "found no libnccl.so.2; install one (pip install nvidia-nccl-cu12), or name it in ",
      kLibraryVariable));
}

}  // namespace nccl_gate::cli
