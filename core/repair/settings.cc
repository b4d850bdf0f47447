#include "core/repair/settings.h"

#include <dlfcn.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "core/base/per_process.h"
#include "core/comm/nccl_threads.h"
#include "core/nccl/plugin_name.h"

namespace nccl_gate {
namespace {

// A list that only grows, because NCCL keeps the pointers it is given.
struct Served {
  std::string name;
  std::string value;
  Served* next;
  std::atomic<bool> asked = false;
};

std::atomic<Served*> newest;
struct PendingVotes {
  std::atomic<int> count;
};

Served* Find(std::string_view name) {
  Served* entry = newest.load();
  while (entry != nullptr && entry->name != name) entry = entry->next;
  return entry;
}

}  // namespace

absl::Status ServeSettings(const Module& nccl, const std::map<std::string, std::string>& settings) {
  for (const auto& [name, value] : settings) newest = new Served{name, value, newest.load()};
  return nccl.RedirectImport("getenv", reinterpret_cast<void*>(SettingForNccl));
}

absl::Status CheckNoOtherEnvPlugin(const std::string& name) {
  if (absl::EqualsIgnoreCase(name, "none")) return absl::OkStatus();
  const std::string file = name.empty() ? "libnccl-env.so" : name;
  // It stays open, since NCCL is about to load it too.
  void* library = OpenPlugin("env", file, {}, RTLD_LAZY);
  if (library == nullptr) return absl::OkStatus();
  for (const char* table : {"ncclEnvPlugin_v2", "ncclEnvPlugin_v1"}) {
    // Every version begins with the plugin's name.
    const auto* title = static_cast<const char* const*>(dlsym(library, table));
    if (title == nullptr || (*title != nullptr && std::string_view(*title) == "gate")) continue;
    return absl::FailedPreconditionError(absl::StrCat(
        "NCCL takes its settings from the env plugin ", file, "; set the values above yourself"));
  }
  return absl::OkStatus();
}

ProcessSettingsVote::ProcessSettingsVote() { ++PerProcess<PendingVotes>().count; }
ProcessSettingsVote::~ProcessSettingsVote() { --PerProcess<PendingVotes>().count; }

const char* SettingForNccl(const char* name) {
  const auto records = CommunicatorsOfThisThread();
  // NCCL reads this one first among the settings for links.
  const bool is_about_links = std::string_view(name) == "NCCL_P2P_DISABLE";
  // The probe, the roll call and a vote each have their limit.
  for (const auto& record : records) {
    while (record->is_held && IsNcclsThread()) usleep(1000);
    if (is_about_links && !record->is_held && record->before_links)
      std::call_once(record->before_links_once, record->before_links);
  }
  while (tuner::IsProcessWide(name) && PerProcess<PendingVotes>().count > 0) usleep(100);
  Served* entry = Find(name);
  if (entry != nullptr && !entry->value.empty()) {
    entry->asked = true;
    return entry->value.c_str();
  }
  const JudgedProfile* agreed = records.empty() ? nullptr : records[0]->profile.load();
  // An NCCL that would keep them for good gets them in the configuration instead.
  if (agreed != nullptr && !records[0]->tuned_config) {
    const auto found = agreed->profile.settings.find(std::string_view(name));
    if (found != agreed->profile.settings.end()) return found->second.c_str();
  }
  return std::getenv(name);
}

bool NcclHasAskedFor(const std::string& name) {
  const Served* entry = Find(name);
  return entry != nullptr && entry->asked;
}

}  // namespace nccl_gate
