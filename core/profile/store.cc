#include "core/profile/store.h"

#include <sys/stat.h>

#include <map>

#include "absl/strings/str_cat.h"
#include "core/base/file.h"
#include "core/base/text.h"
#include "core/settings/variables.h"

namespace nccl_gate::tuner {
namespace {

// Every job reads them all.
constexpr size_t kMostInstalled = 32;

}  // namespace

std::string NamedProfile() {
  const std::string path = Variable("NCCL_GATE_PROFILE");
  return path == kNoProfile ? "" : path;
}

std::string StoreDirectory() {
  if (std::string chosen = Variable("NCCL_GATE_PROFILE_DIR"); !chosen.empty()) return chosen;
  std::string config = Variable("XDG_CONFIG_HOME");
  if (!config.starts_with('/')) {
    if (Variable("HOME").empty()) return "";
    config = Variable("HOME") + "/.config";
  }
  return config + "/nccl-gate/profiles";
}

std::string PathInStore(const Fingerprint& measured_under) {
  const auto& [nccl, ranks, nodes, gpus, plan, links, host, devices] = measured_under;
  const std::string text =
      JoinFields({nccl, gpus, plan, links, host.value_or(HostFingerprint()).Encode()}) + devices;
  return absl::StrCat(StoreDirectory(), "/", ranks, "-ranks-", Digest(text), ".json");
}

std::vector<std::string> InstalledProfiles() {
  const std::string directory = StoreDirectory();
  if (directory.empty() || !Variable("NCCL_GATE_PROFILE").empty()) return {};
  std::multimap<time_t, std::string, std::greater<>> by_time;
  for (const std::string& name : ListDirectory(directory)) {
    const std::string path = absl::StrCat(directory, "/", name);
    struct stat file = {};
    if (name.ends_with(".json") && stat(path.c_str(), &file) == 0 && S_ISREG(file.st_mode))
      by_time.emplace(file.st_mtime, path);
  }
  std::vector<std::string> paths;
  for (const auto& [time, path] : by_time) {
    if (paths.size() < kMostInstalled) paths.push_back(path);
  }
  return paths;
}

}  // namespace nccl_gate::tuner
