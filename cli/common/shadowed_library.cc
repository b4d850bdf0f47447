#include "cli/common/shadowed_library.h"

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "cli/common/library_search.h"
#include "core/elf/library_file.h"
#include "core/settings/variables.h"

namespace nccl_gate::cli {
namespace {

// The first of the variable's entries that, with the suffix, is an NCCL.
std::optional<std::string> NcclIn(const std::string& entries, const char* separators,
                                  const char* suffix) {
  for (const std::string_view entry :
       absl::StrSplit(entries, absl::ByAnyChar(separators), absl::SkipEmpty())) {
    std::string path = std::string(entry) + suffix;
    if (absl::StrContains(path, "libnccl.so") && ReadLibraryFile(path).ok()) return path;
  }
  return std::nullopt;
}

void CompareWithLoaded(const NcclSymbols& torch, const std::string& wheel, SetupFacts& setup) {
  std::string variable = "LD_PRELOAD";
  std::optional<std::string> first = NcclIn(Variable("LD_PRELOAD"), ": ", "");
  if (!first && !torch.has_rpath) {
    variable = "LD_LIBRARY_PATH";
    first = NcclIn(Variable("LD_LIBRARY_PATH"), ":", "/libnccl.so.2");
  }
  const NcclSymbols nccl = ReadNcclSymbols(first.value_or(wheel));
  if (nccl.exports.empty()) return;
  for (const std::string& function : torch.imports) {
    if (!nccl.exports.contains(function)) setup.missing_functions.push_back(function);
  }
  if (first && !setup.missing_functions.empty()) setup.shadowed_by = variable;
}

}  // namespace

void CompareTorchWithItsNccl(SetupFacts& setup) {
  for (const std::string& wheel : InstalledNcclPaths()) {
    std::string_view packages = wheel;
    if (absl::ConsumeSuffix(&packages, "nvidia/nccl/lib/libnccl.so.2")) {
      return CompareWithLoaded(
          ReadNcclSymbols(std::string(packages) + "torch/lib/libtorch_cuda.so"), wheel, setup);
    }
  }
}

}  // namespace nccl_gate::cli
