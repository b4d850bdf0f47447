#include "plugin/tuner/vendor_library.h"

#include <dlfcn.h>
#include <link.h>

#include <cstdlib>
#include <string>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace nccl_gate::tuner {
namespace {

// Where a dlopen by NCCL looks, which includes its own run path.
std::vector<std::string> SearchPathOf(const void* address) {
  Dl_info info;
  link_map* object = nullptr;
  if (dladdr1(address, &info, reinterpret_cast<void**>(&object), RTLD_DL_LINKMAP) == 0) return {};
  // A program that has NCCL linked in has an empty name, which dlopen understands.
  void* library = dlopen(object->l_name, RTLD_LAZY | RTLD_NOLOAD);
  if (library == nullptr) return {};
  const absl::Cleanup close = [&] { dlclose(library); };

  Dl_serinfo size;
  if (dlinfo(library, RTLD_DI_SERINFOSIZE, &size) != 0) return {};
  std::vector<Dl_serinfo> buffer(size.dls_size / sizeof(Dl_serinfo) + 1, size);
  if (dlinfo(library, RTLD_DI_SERINFO, buffer.data()) != 0) return {};
  const Dl_serpath* entries = buffer[0].dls_serpath;
  std::vector<std::string> directories;
  for (unsigned i = 0; i < size.dls_cnt; ++i) directories.emplace_back(entries[i].dls_name);
  return directories;
}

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

// NCCL has opened its net plugin by now, and closed those that it has no use for.
void* LoadedNetPlugin(const std::vector<std::string>& directories) {
  const char* variable = std::getenv("NCCL_NET_PLUGIN");
  const std::vector<std::string> names =
      absl::StrSplit(variable == nullptr ? "libnccl-net.so" : variable, ',', absl::SkipEmpty());
  for (const std::string& name : names) {
    if (void* library = OpenPlugin("net", name, directories, RTLD_NOLOAD)) return library;
  }
  return nullptr;
}

}  // namespace

absl::StatusOr<void*> OpenVendorLibrary(const void* nccl_address) {
  const std::vector<std::string> directories = SearchPathOf(nccl_address);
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
