#include "core/settings/net_plugins.h"

#include <algorithm>
#include <climits>
#include <cstdlib>
#include <iterator>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "core/base/loader_paths.h"
#include "core/nccl/plugin_name.h"
#include "core/settings/variables.h"

namespace nccl_gate::net {
namespace {

constexpr std::string_view kDefaultPlugin = "libnccl-net.so";

}  // namespace

PluginList PluginList::Parse(std::string_view value) {
  PluginList list;
  if (absl::EqualsIgnoreCase(value, "none")) return list;
  for (const std::string_view name : absl::StrSplit(value, ',', absl::SkipEmpty())) {
    if (NamesGateNetPlugin(name)) {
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
  std::vector<std::string> candidates = LoaderSearchPath(nccl_address);
  for (std::string& directory : candidates) absl::StrAppend(&directory, "/", kDefaultPlugin);
  std::ranges::move(PathsInLoaderCache(kDefaultPlugin), std::back_inserter(candidates));
  for (const std::string& candidate : candidates) {
    char target[PATH_MAX];
    if (realpath(candidate.c_str(), target) == nullptr) continue;
    return NamesGateNetPlugin(target) ? std::nullopt : std::optional(candidate);
  }
  return std::nullopt;
}

std::string DescribePlugins(const UserSettings& user) {
  const std::string value = user.Value("NCCL_NET_PLUGIN");
  if (absl::EqualsIgnoreCase(value, "none")) return "";
  if (value.empty()) return FindVendorPlugin() ? std::string(kDefaultPlugin) : "";
  std::string names;
  for (const std::string_view name : absl::StrSplit(value, ',', absl::SkipEmpty())) {
    absl::StrAppend(&names, names.empty() ? "" : ",",
                    NamesGateNetPlugin(name) ? "gate" : name.substr(name.rfind('/') + 1));
  }
  return names;
}

}  // namespace nccl_gate::net
