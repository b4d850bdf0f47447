#include "core/elf/interposition.h"

#include <dlfcn.h>

namespace nccl_gate {

absl::Status Interpose(const Module& wrapper, const Module& nccl,
                       std::span<const char* const> names) {
  absl::Status status;
  for (const Module& client : Module::All()) {
    if (client.path() == nccl.path()) continue;
    const std::set<std::string_view> imports = client.ImportsWithPrefix("nccl");
    const auto init = imports.lower_bound("ncclCommInit");
    if (init == imports.end() || !init->starts_with("ncclCommInit")) continue;
    for (const char* name : names) {
      if (!imports.contains(name) || !nccl.Contains(client.Resolve(name))) continue;
      if (void* function = wrapper.Export(name))
        status.Update(client.RedirectImport(name, function));
    }
  }
  dlerror();
  return status;
}

}  // namespace nccl_gate
