#include "plugin/tuner/vendor_library.h"

#include <dlfcn.h>

#include <cstdlib>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "core/base/loader_paths.h"
#include "core/nccl/plugin_name.h"
#include "core/settings/variables.h"

namespace nccl_gate::tuner {
namespace {

// NCCL has opened its net plugin by now, and closed those that it has no use for. Of several,
// it would take the tuner of the last.
void* LoadedNetPlugin(const std::vector<std::string>& directories) {
  const char* variable = std::getenv("NCCL_NET_PLUGIN");
  const std::vector<std::string> names =
      absl::StrSplit(variable == nullptr ? "libnccl-net.so" : variable, ',', absl::SkipEmpty());
  for (auto name = names.rbegin(); name != names.rend(); ++name) {
    if (NamesGateNetPlugin(*name)) continue;
    if (void* library = OpenPlugin("net", *name, directories, RTLD_NOW | RTLD_NOLOAD))
      return library;
  }
  return nullptr;
}

}  // namespace

absl::StatusOr<void*> OpenVendorLibrary(const void* nccl_address) {
  const std::vector<std::string> directories = LoaderSearchPath(nccl_address);
  const std::string named = Variable("NCCL_GATE_VENDOR_TUNER");
  if (named.empty()) {
    void* library = OpenLibrary("libnccl-tuner.so", directories, RTLD_NOW);
    return library != nullptr ? library : LoadedNetPlugin(directories);
  }
  if (absl::EqualsIgnoreCase(named, "none")) return nullptr;
  if (void* library = OpenPlugin("tuner", named, directories, RTLD_NOW)) return library;
  const char* reason = dlerror();
  return absl::NotFoundError(reason == nullptr ? "it does not load" : reason);
}

}  // namespace nccl_gate::tuner
