#include "core/settings/settings_reader.h"

#include <pwd.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "core/base/file.h"
#include "core/base/text.h"
#include "core/nccl/releases.h"
#include "core/settings/conf_file.h"
#include "core/settings/table.h"

namespace nccl_gate {
namespace {

constexpr size_t kLargestFile = kMiB;

bool AtLeast(int nccl_version, int first) { return nccl_version == 0 || nccl_version >= first; }

void ReadEnvironment(UserSettings& settings) {
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const size_t equals = text.find('=');
    if (!text.starts_with("NCCL_") || equals == std::string_view::npos) continue;
    settings.values.try_emplace(
        std::string(text.substr(0, equals)),
        UserSetting{std::string(text.substr(equals + 1)), "the environment", true});
  }
}

// Empty for a user with no home.
std::string FileInHomeVariable() {
  const char* home = std::getenv("HOME");
  return home == nullptr ? "" : absl::StrCat(home, "/.nccl.conf");
}

std::string FileInAccountHome() {
  std::vector<char> buffer(16 * kKiB);
  passwd storage{};
  passwd* account = nullptr;
  getpwuid_r(getuid(), &storage, buffer.data(), buffer.size(), &account);
  return account == nullptr ? "" : absl::StrCat(account->pw_dir, "/.nccl.conf");
}

void ReadConfFile(const std::string& path, bool expected, int nccl_version,
                  UserSettings& settings) {
  struct stat status {};
  if (stat(path.c_str(), &status) != 0) {
    if (expected) {
      settings.file_problems.push_back(
          absl::StrCat("NCCL_CONF_FILE has no effect: ", ErrnoError(Printable(path)).message()));
    }
    return;
  }
  if (S_ISCHR(status.st_mode)) return;  // /dev/null is the way to name no file.
  // Reading a pipe would take its contents from NCCL.
  const absl::StatusOr<std::string> contents =
      S_ISREG(status.st_mode) ? ReadFile(path, kLargestFile)
                              : absl::InvalidArgumentError(path + " is not a regular file");
  if (contents.ok()) {
    ApplyConfFile(*contents, path, nccl_version, settings);
  } else {
    settings.file_problems.push_back(
        absl::StrCat("settings were not read: ", contents.status().message()));
  }
}

bool IsSameFile(const std::string& first, const std::string& second) {
  struct stat a {};
  struct stat b {};
  return stat(first.c_str(), &a) == 0 && stat(second.c_str(), &b) == 0 && a.st_dev == b.st_dev &&
         a.st_ino == b.st_ino;
}

}  // namespace

UserSettings ReadUserSettings(int nccl_version, const std::string& system_file) {
  UserSettings settings;
  ReadEnvironment(settings);

  const std::string named = settings.Value("NCCL_CONF_FILE");
  const bool is_named = !named.empty() && AtLeast(nccl_version, nccl::since::kConfFileVariable);
  const bool follows_variable = AtLeast(nccl_version, nccl::since::kHomeVariable);
  const std::string user_file = is_named           ? named
                                : follows_variable ? FileInHomeVariable()
                                                   : FileInAccountHome();
  ReadConfFile(user_file, is_named, nccl_version, settings);
  if (!IsSameFile(user_file, system_file)) ReadConfFile(system_file, false, nccl_version, settings);

  const std::string expected = FileInHomeVariable();
  if (access(expected.c_str(), F_OK) == 0 && !IsSameFile(expected, user_file) &&
      !IsSameFile(expected, system_file)) {
    settings.file_problems.push_back(absl::StrCat(
        "NCCL does not read ", expected, ": ",
        is_named ? "NCCL_CONF_FILE takes its place"
                 : "before 2.30.3 it looks in the account's home directory, not in $HOME"));
  }
  return settings;
}

void RefreshSettings(UserSettings& settings, Cached cached) {
  UserSettings now;
  ReadEnvironment(now);
  const std::string uncached = "," + settings.Effective("NCCL_NO_CACHE") + ",";
  for (const SettingEntry& entry : kNcclSettings) {
    const std::string_view name = entry.name;
    const bool is_read_again = name == "NCCL_ALGO" || name == "NCCL_PROTO" || name == "NCCL_NET" ||
                               uncached == ",ALL," ||
                               absl::StrContains(uncached, absl::StrCat(",", name, ","));
    if (!is_read_again &&
        (cached == Cached::kAll || (cached == Cached::kCuMem && name.starts_with("NCCL_CUMEM_"))))
      continue;
    const UserSetting* before = settings.Find(name);
    if (const UserSetting* present = now.Find(name)) {
      // NCCL copies its files into the environment, and such a value keeps its source.
      if (before == nullptr || before->value != present->value)
        settings.values[entry.name] = *present;
    } else if (before != nullptr && before->is_from_environment) {
      settings.values.erase(entry.name);
    }
  }
}

}  // namespace nccl_gate
