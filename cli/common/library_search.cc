#include "cli/common/library_search.h"

#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "cli/common/python_packages.h"
#include "core/base/file.h"
#include "core/base/loader_paths.h"
#include "core/elf/library_file.h"
#include "core/policy/policy.h"
#include "core/settings/variables.h"

namespace nccl_gate {
namespace {

constexpr char kFileName[] = "libnccl.so.2";

std::string Parent(const std::string& path) { return path.substr(0, path.rfind('/')); }

std::string Resolved(const std::string& path) {
  std::error_code error;
  return std::filesystem::canonical(path, error);
}

class Search {
 public:
  std::vector<std::string> paths;

  void Directory(const std::string& directory) {
    const std::string path = absl::StrCat(directory, "/", kFileName);
    struct stat status {};
    if (stat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode) &&
        seen_.emplace(status.st_dev, status.st_ino).second) {
      paths.push_back(path);
    }
  }

  void Packages(const std::string& directory) { Directory(directory + "/nvidia/nccl/lib"); }

  void PythonPrefix(const std::string& prefix) {
    for (const std::string& directory : PackageDirectoriesOf(prefix)) Packages(directory);
  }

 private:
  std::set<std::pair<dev_t, ino_t>> seen_;
};

// The interpreter itself is not resolved: in a virtual environment it is a link to the system's.
std::optional<std::string> PrefixOfPythonOnPath() {
  for (const std::string& directory : DirectoriesIn("PATH")) {
    if (access((directory + "/python3").c_str(), X_OK) == 0) return Parent(Resolved(directory));
  }
  return std::nullopt;
}

void SearchWheels(Search& search) {
  for (const std::string& directory : DirectoriesIn("PYTHONPATH")) search.Packages(directory);
  // The wheel's command is PACKAGES/nccl_gate/bin/nccl-gate; its environment need not be active.
  const std::string own_packages = Parent(Parent(Parent(Resolved("/proc/self/exe"))));
  search.Packages(own_packages);
  const std::string own_prefix = Parent(Parent(Parent(own_packages)));
  if (own_packages.ends_with("/site-packages") && IsVirtualEnvironment(own_prefix)) {
    search.PythonPrefix(own_prefix);
  }
  for (const std::string& prefix : DirectoriesIn("VIRTUAL_ENV")) search.PythonPrefix(prefix);

  const std::optional<std::string> prefix = PrefixOfPythonOnPath();
  // The user's own packages come before the system's, but a virtual environment hides them.
  if (prefix && IsVirtualEnvironment(*prefix)) search.PythonPrefix(*prefix);
  for (const std::string& home : DirectoriesIn("HOME")) search.PythonPrefix(home + "/.local");
  if (prefix) search.PythonPrefix(*prefix);
}

}  // namespace

std::vector<std::string> DirectoriesIn(const char* variable) {
  return absl::StrSplit(Variable(variable), ':', absl::SkipEmpty());
}

std::vector<std::string> InstalledNcclPaths() {
  Search search;
  SearchWheels(search);
  for (const std::string& directory : DirectoriesIn("LD_LIBRARY_PATH")) search.Directory(directory);
  for (const std::string& prefix : DirectoriesIn("CONDA_PREFIX")) {
    search.PythonPrefix(prefix);
    search.Directory(prefix + "/lib");
  }
  for (const std::string& path : PathsInLoaderCache(kFileName)) search.Directory(Parent(path));
  for (const char* directory : {"/usr/lib/x86_64-linux-gnu", "/usr/lib/aarch64-linux-gnu",
                                "/usr/lib64", "/usr/lib", "/usr/local/lib"}) {
    search.Directory(directory);
  }
  std::vector<std::string> toolkits;
  for (const char* variable : {"NCCL_HOME", "NCCL_ROOT", "CUDA_HOME", "CUDA_PATH"}) {
    for (std::string& prefix : DirectoriesIn(variable)) toolkits.push_back(std::move(prefix));
  }
  for (const std::string& name : ListDirectory("/usr/local")) {
    if (name.starts_with("cuda") || name.starts_with("nccl"))
      toolkits.push_back("/usr/local/" + name);
  }
  for (const std::string& prefix : toolkits) {
    search.Directory(prefix + "/lib64");
    search.Directory(prefix + "/lib");
  }
  return search.paths;
}

std::optional<Library> FindFitLibrary(const Machine& machine) {
  for (const std::string& path : InstalledNcclPaths()) {
    absl::StatusOr<Library> library = ReadLibraryFile(path);
    if (!library.ok() || library->architectures.empty()) continue;
    Plan plan;
    JudgeLibrary(machine, *library, plan);
    if (plan.findings.empty()) return *std::move(library);
  }
  return std::nullopt;
}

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

}  // namespace nccl_gate
