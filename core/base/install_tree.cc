#include "core/base/install_tree.h"

#include <dlfcn.h>
#include <link.h>

#include <climits>
#include <cstdlib>

#include "absl/strings/str_cat.h"

namespace nccl_gate {
namespace {

char root[PATH_MAX];

// At load time, because a library opened by a relative path cannot be found after a chdir.
__attribute__((constructor)) void FindRoot() {
  Dl_info info;
  link_map* object = nullptr;
  dladdr1(root, &info, reinterpret_cast<void**>(&object), RTLD_DL_LINKMAP);
  const bool is_library = object != nullptr && object->l_name[0] != '\0';
  if (realpath(is_library ? object->l_name : "/proc/self/exe", root) == nullptr) root[0] = '\0';
  // Every installed file lies one directory below the root.
  for (int level = 0; level < 2; ++level) {
    const size_t slash = std::string_view(root).rfind('/');
    if (slash != std::string_view::npos) root[slash] = '\0';
  }
}

}  // namespace

std::string InstalledPath(std::string_view relative) { return absl::StrCat(root, "/", relative); }

}  // namespace nccl_gate
