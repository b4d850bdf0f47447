#include "plugin/tuner/vendor_library.h"

#include <dlfcn.h>

#include <cstdlib>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "core/base/loader_paths.h"

namespace nccl_gate::tuner {
namespace {

void* Open(const std::string& name, const std::vector<std::string>& directories, int flags) {
  if (name.find('/') == std::string::npos) {
    for (const std::string& directory : directories) {
      const std::string path = absl::StrCat(directory, "/", name);
      if (void* library = dlopen(path.c_str(), RTLD_NOW | flags)) return library;
    }
  }
  return dlopen(name.c_str(), RTLD_NOW | flags);
}

// NCCL tries a plugin's name as given, and then as the suffix of a file name.
void* OpenPlugin(std::string_view kind, const std::string& name,
                 const std::vector<std::string>& directories, int flags) {
  void* library = Open(name, directories, flags);
  if (library != nullptr || name.find('/') != std::string::npos) return library;
  return Open(absl::StrCat("libnccl-", kind, "-", name, ".so"), directories, flags);
}

// NCCL has opened its net plugin by now, and closed those that it has no use for. Of several,
// it would take the tuner of the last.
void* LoadedNetPlugin(const std::vector<std::string>& directories) {
  const char* variable = std::getenv("NCCL_NET_PLUGIN");
  const std::vector<std::string> names =
      absl::StrSplit(variable == nullptr ? "libnccl-net.so" : variable, ',', absl::SkipEmpty());
  for (auto name = names.rbegin(); name != names.rend(); ++name) {
    if (*name == "gate" || absl::StrContains(*name, "libnccl-net-gate")) continue;
    if (void* library = OpenPlugin("net", *name, directories, RTLD_NOLOAD)) return library;
  }
  return nullptr;
}

}  // namespace

absl::StatusOr<void*> OpenVendorLibrary(const void* nccl_address) {
  const std::vector<std::string> directories = LoaderSearchPath(nccl_address);
  const char* named = std::getenv(kVendorVariable);
  if (named == nullptr || *named == '\0') {
    void* library = Open("libnccl-tuner.so", directories, 0);
    return library != nullptr ? library : LoadedNetPlugin(directories);
  }
  if (absl::EqualsIgnoreCase(named, "none")) return nullptr;
  if (void* library = OpenPlugin("tuner", named, directories, 0)) return library;
  const char* reason = dlerror();
  return absl::NotFoundError(reason == nullptr ? "it does not load" : reason);
}

}  // namespace nccl_gate::tuner
