#include "plugin/net/vendor_plugin.h"

#include <dlfcn.h>

#include <climits>
#include <cstdlib>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "core/base/file.h"
#include "core/base/text.h"
#include "core/base/variables.h"

namespace nccl_gate::net {
namespace {

constexpr std::string_view kDefaultPlugin = "/libnccl-net.so";
constexpr size_t kMaxLoaderCache = 64 * kMiB;

bool NamesGate(std::string_view name) {
  return name == "gate" || absl::StartsWith(name.substr(name.rfind('/') + 1), "libnccl-net-gate.");
}

std::vector<std::string> CandidatesOnSearchPath(const void* address) {
  Dl_info owner{};
  void* library = nullptr;
  if (address != nullptr && dladdr(address, &owner) != 0) {
    library = dlopen(owner.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
  }
  if (library == nullptr) library = dlopen(nullptr, RTLD_LAZY);
  if (library == nullptr) return {};
  const absl::Cleanup release = [library] { dlclose(library); };

  Dl_serinfo extent{};
  if (dlinfo(library, RTLD_DI_SERINFOSIZE, &extent) != 0) return {};
  std::vector<Dl_serinfo> storage(extent.dls_size / sizeof extent + 1, extent);
  if (dlinfo(library, RTLD_DI_SERINFO, storage.data()) != 0) return {};
  const Dl_serpath* directories = storage.front().dls_serpath;
  std::vector<std::string> candidates;
  candidates.reserve(extent.dls_cnt);
  for (unsigned i = 0; i < extent.dls_cnt; ++i) {
    candidates.push_back(absl::StrCat(directories[i].dls_name, kDefaultPlugin));
  }
  return candidates;
}

// Every format of the cache holds its paths as plain C strings.
void AddCandidatesFromLoaderCache(std::vector<std::string>& candidates) {
  const std::string cache = ReadFile("/etc/ld.so.cache", kMaxLoaderCache).value_or("");
  for (const std::string_view text : absl::StrSplit(cache, absl::ByChar('\0'))) {
    if (absl::EndsWith(text, kDefaultPlugin)) candidates.emplace_back(text);
  }
}

}  // namespace

PluginList PluginList::Parse(std::string_view value) {
  PluginList list;
  if (absl::EqualsIgnoreCase(value, "none")) return list;
  for (const std::string_view name : absl::StrSplit(value, ',', absl::SkipEmpty())) {
    if (NamesGate(name)) {
      list.has_gate = true;
    } else {
      list.has_other = true;
      if (list.has_gate && list.after_gate.empty()) list.after_gate = name;
    }
  }
  return list;
}

PluginList PluginList::FromEnvironment() { return Parse(Variable("NCCL_NET_PLUGIN")); }

std::optional<std::string> FindVendorPlugin(const void* nccl_address) {
  std::vector<std::string> candidates = CandidatesOnSearchPath(nccl_address);
  AddCandidatesFromLoaderCache(candidates);
  for (const std::string& candidate : candidates) {
    char target[PATH_MAX];
    if (realpath(candidate.c_str(), target) == nullptr) continue;
    return NamesGate(target) ? std::nullopt : std::optional(candidate);
  }
  return std::nullopt;
}

}  // namespace nccl_gate::net
