#include "cli/common/installed_frameworks.h"

#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <fstream>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "cli/common/library_search.h"
#include "cli/common/python_packages.h"
#include "core/base/file.h"
#include "core/settings/variables.h"

namespace nccl_gate::cli {
namespace {

// Links are not followed: in a virtual environment, python is one to the system's.
std::filesystem::path PrefixOfProgram(const std::string& program) {
  std::filesystem::path path = program;
  if (!absl::StrContains(program, '/')) {
    for (const std::string& directory : DirectoriesIn("PATH")) {
      path = std::filesystem::path(directory) / program;
      if (access(path.c_str(), X_OK) == 0) break;
      path.clear();
    }
  }
  return path.empty() ? path : path.parent_path() / "..";
}

std::vector<std::string> PackageDirectories(const std::string& program) {
  std::vector<std::string> directories = DirectoriesIn("PYTHONPATH");
  const std::string prefix = PrefixOfProgram(program);
  if (!prefix.empty()) {
    const std::vector<std::string> own = PackageDirectoriesOf(prefix);
    directories.insert(directories.end(), own.begin(), own.end());
    // A virtual environment hides all others.
    if (IsVirtualEnvironment(prefix)) return directories;
  }
  for (const std::string& nccl : InstalledNcclPaths()) {
    const size_t wheel = nccl.rfind("/nvidia/nccl/lib/");
    if (wheel != std::string::npos) directories.push_back(nccl.substr(0, wheel));
  }
  return directories;
}

bool FileHolds(const std::string& path, std::string_view text) {
  std::ifstream file(path, std::ios::binary);
  std::string window(4 * kMiB, '\0');
  // The end of each piece is kept, since the text may lie across two.
  for (size_t kept = 0; file; kept = text.size()) {
    file.read(&window[kept], static_cast<std::streamsize>(window.size() - kept));
    const size_t size = kept + file.gcount();
    if (memmem(window.data(), size, text.data(), text.size()) != nullptr) return true;
    std::memmove(window.data(), &window[window.size() - text.size()], text.size());
  }
  return false;
}

}  // namespace

bool InstalledFramework::Takes(const FrameworkSwitch& path) const {
  const auto holds = [&](std::string_view file, std::string_view rest) {
    return FileHolds(absl::StrCat(directory, "/", file), absl::StrCat("    ", path.name, rest));
  };
  if (path.kind == SwitchKind::kVariable) {
    if (path.off_value != "0")
      return Variable(std::string(path.name).c_str()) != path.off_value && holds("envs.py", ":");
    if (bool is_on = false; absl::SimpleAtob(Variable(std::string(path.name).c_str()), &is_on))
      return is_on;
    return framework == Framework::kVllm ? holds("envs.py", ": bool = True")
                                         : holds("srt/environ.py", " = EnvBool(True)");
  }
  if (!path.on_by_default) return false;
  if (path.kind == SwitchKind::kCompilerPass) return holds("config/compilation.py", ":");
  if (framework == Framework::kVllm) return holds("engine/arg_utils.py", ":");
  for (const std::string& name : ListDirectory(directory + "/srt/arg_groups/fields")) {
    if (holds("srt/arg_groups/fields/" + name, ":")) return true;
  }
  return holds("srt/server_args.py", ":");
}

std::optional<InstalledFramework> FindFramework(Framework framework) {
  for (const std::string& packages : PackageDirectories("python3")) {
    std::string directory =
        absl::StrCat(packages, "/", kFrameworkNames[static_cast<int>(framework)]);
    if (access((directory + "/__init__.py").c_str(), R_OK) == 0) {
      return InstalledFramework{framework, std::move(directory)};
    }
  }
  return std::nullopt;
}

JaxWithoutVmm ExamineJax(const std::string& program) {
  for (const std::string& packages : PackageDirectories(program)) {
    for (const std::string& name : ListDirectory(packages + "/jax_plugins")) {
      if (!name.starts_with("xla_cuda")) continue;
      // XLA aborts on a flag that it does not know, so a version number is not proof enough.
      const std::string plugin =
          absl::StrCat(packages, "/jax_plugins/", name, "/xla_cuda_plugin.so");
      if (FileHolds(plugin, kJaxFlagAgainstVmm)) return JaxWithoutVmm::kNeedsFlag;
      return FileHolds(plugin, "VMM is required") ? JaxWithoutVmm::kCannotStart
                                                  : JaxWithoutVmm::kNoProblem;
    }
  }
  return JaxWithoutVmm::kNoProblem;
}

}  // namespace nccl_gate::cli
