#include "core/base/loader_paths.h"

#include <dlfcn.h>
#include <link.h>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_split.h"
#include "core/base/file.h"
#include "core/base/text.h"

namespace nccl_gate {
namespace {

constexpr size_t kLargestLoaderCache = 64 * kMiB;

void* OpenOwnerOf(const void* address) {
  Dl_info info;
  link_map* object = nullptr;
  if (address != nullptr) {
    dladdr1(address, &info, reinterpret_cast<void**>(&object), RTLD_DL_LINKMAP);
  }
  // The program itself has an empty name, which dlopen understands.
  return dlopen(object == nullptr ? "" : object->l_name, RTLD_LAZY | RTLD_NOLOAD);
}

}  // namespace

std::vector<std::string> LoaderSearchPath(const void* address) {
  void* owner = OpenOwnerOf(address);
  if (owner == nullptr) return {};
  const absl::Cleanup release = [owner] { dlclose(owner); };

  Dl_serinfo extent{};
  if (dlinfo(owner, RTLD_DI_SERINFOSIZE, &extent) != 0) return {};
  std::vector<Dl_serinfo> storage(extent.dls_size / sizeof extent + 1, extent);
  if (dlinfo(owner, RTLD_DI_SERINFO, storage.data()) != 0) return {};
  const Dl_serpath* entries = storage.front().dls_serpath;
  std::vector<std::string> directories;
  directories.reserve(extent.dls_cnt);
  for (unsigned i = 0; i < extent.dls_cnt; ++i) directories.emplace_back(entries[i].dls_name);
  return directories;
}

// Every format of the cache holds its paths as plain C strings.
std::vector<std::string> PathsInLoaderCache(std::string_view file_name) {
  const std::string cache = ReadFile("/etc/ld.so.cache", kLargestLoaderCache).value_or("");
  std::vector<std::string> paths;
  for (const std::string_view text : absl::StrSplit(cache, absl::ByChar('\0'))) {
    if (text.starts_with('/') && text.substr(text.rfind('/') + 1) == file_name) {
      paths.emplace_back(text);
    }
  }
  return paths;
}

}  // namespace nccl_gate
