#include "core/repair/adopt.h"

#include <dlfcn.h>

#include "absl/cleanup/cleanup.h"
#include "core/elf/module.h"

namespace nccl_gate {
namespace {

std::optional<Module> LoadedLibrary(const char* name) {
  void* handle = name == nullptr ? nullptr : dlopen(name, RTLD_LAZY | RTLD_NOLOAD);
  if (handle == nullptr) return std::nullopt;
  const absl::Cleanup release = [&] { dlclose(handle); };
  link_map* map = nullptr;
  return dlinfo(handle, RTLD_DI_LINKMAP, &map) == 0 ? Module::Containing(map->l_ld) : std::nullopt;
}

}  // namespace

int AdoptClient(const char* library, const void* in_nccl, const void* in_wrapper) {
  // A failed lookup must not look like the host's own.
  const absl::Cleanup forget_errors = [] { dlerror(); };
  const std::optional<Module> client = LoadedLibrary(library);
  const std::optional<Module> nccl = Module::Containing(in_nccl);
  const std::optional<Module> wrapper = Module::Containing(in_wrapper);
  if (!client || !nccl || !wrapper) return -1;
  // NCCL calls some of its own exports.
  if (client->Contains(in_nccl) || client->Contains(in_wrapper)) return 0;
  // RTLD_DEFAULT would also search what was loaded along with this library: the wrapper.
  void* global_scope = dlopen(nullptr, RTLD_LAZY);
  int adopted = 0;
  for (const char* name :
       {"ncclGetUniqueId", "ncclCommInitRank", "ncclCommInitRankConfig", "ncclCommInitRankScalable",
        "ncclCommInitAll", "ncclCommSplit", "ncclCommShrink", "ncclCommGrow", "ncclMemAlloc",
        "ncclMemFree", "ncclGetErrorString"}) {
    // A preloaded library, be it a profiler or the gate, must go on getting its calls.
    const void* first = dlsym(global_scope, name);
    if (first != nullptr && !nccl->Contains(first)) continue;
    void* replacement = wrapper->Export(name);
    if (replacement != nullptr && client->RedirectImport(name, replacement).ok()) ++adopted;
  }
  return adopted;
}

}  // namespace nccl_gate
