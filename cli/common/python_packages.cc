#include "cli/common/python_packages.h"

#include <unistd.h>

#include <filesystem>
#include <map>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "core/base/file.h"
#include "core/base/text.h"
#include "core/settings/variables.h"

namespace nccl_gate {
namespace {

std::vector<std::string> LinesOf(const std::string& path) {
  return absl::StrSplit(DecodeSavedText(ReadFile(path, kMiB).value_or("")), absl::ByAnyChar("\r\n"),
                        absl::SkipWhitespace());
}

void AddSite(const std::filesystem::path& site, std::vector<std::string>& directories) {
  directories.push_back(site);
  for (const std::string& name : ListDirectory(site)) {
    if (name.starts_with('.') || !name.ends_with(".pth")) continue;
    for (const std::string& line : LinesOf(site / name)) {
      if (line.starts_with('#') || line.starts_with("import ")) continue;
      directories.push_back(site / absl::StripTrailingAsciiWhitespace(line));
    }
  }
}

void AddPrefix(const std::string& prefix, std::vector<std::string>& directories) {
  for (const char* lib : {"/local/lib/", "/local/lib64/", "/lib/", "/lib64/"}) {
    for (const std::string& name : ListDirectory(prefix + lib)) {
      if (!name.starts_with("python3")) continue;
      AddSite(absl::StrCat(prefix, lib, name, "/site-packages"), directories);
      AddSite(absl::StrCat(prefix, lib, name, "/dist-packages"), directories);
    }
  }
}

std::map<std::string, std::string> ConfigurationOf(const std::string& prefix) {
  std::map<std::string, std::string> values;
  for (const std::string& line : LinesOf(prefix + "/pyvenv.cfg")) {
    const std::pair<std::string, std::string> entry = absl::StrSplit(line, absl::MaxSplits('=', 1));
    values[absl::AsciiStrToLower(absl::StripAsciiWhitespace(entry.first))] =
        absl::StripAsciiWhitespace(entry.second);
  }
  return values;
}

}  // namespace

bool IsVirtualEnvironment(const std::string& prefix) {
  return access((prefix + "/pyvenv.cfg").c_str(), F_OK) == 0;
}

std::vector<std::string> PackageDirectoriesOf(const std::string& prefix) {
  std::vector<std::string> directories;
  AddPrefix(prefix, directories);
  std::map<std::string, std::string> configuration = ConfigurationOf(prefix);
  if (absl::AsciiStrToLower(configuration["include-system-site-packages"]) != "true") {
    return directories;
  }
  if (const std::string user = Variable("HOME"); !user.empty()) {
    AddPrefix(user + "/.local", directories);
  }
  // The key `home` is the directory of the base's interpreter.
  if (const std::filesystem::path programs = configuration["home"]; !programs.empty()) {
    AddPrefix(programs.parent_path(), directories);
  }
  return directories;
}

}  // namespace nccl_gate
