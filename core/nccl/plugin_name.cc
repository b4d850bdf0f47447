#include "core/nccl/plugin_name.h"

#include <dlfcn.h>

#include "absl/strings/str_cat.h"

namespace nccl_gate {

void* OpenLibrary(const std::string& name, const std::vector<std::string>& directories, int flags) {
  if (name.find('/') == std::string::npos) {
    for (const std::string& directory : directories) {
      const std::string path = absl::StrCat(directory, "/", name);
      if (void* library = dlopen(path.c_str(), flags)) return library;
    }
  }
  return dlopen(name.c_str(), flags);
}

void* OpenPlugin(std::string_view kind, const std::string& name,
                 const std::vector<std::string>& directories, int flags) {
  void* library = OpenLibrary(name, directories, flags);
  if (library != nullptr || name.find('/') != std::string::npos) return library;
  return OpenLibrary(absl::StrCat("libnccl-", kind, "-", name, ".so"), directories, flags);
}

bool NamesGateNetPlugin(std::string_view name) {
  return name == "gate" || name.substr(name.rfind('/') + 1).starts_with("libnccl-net-gate.");
}

}  // namespace nccl_gate
