#include "core/elf/interposition.h"

#include <dlfcn.h>

namespace nccl_gate {

absl::Status Interpose(const Module& wrapper, const Module& nccl) {
  absl::Status status;
  for (const Module& client : Module::All()) {
    if (client.path() == nccl.path()) continue;
    const std::set<std::string_view> imports = client.ImportsWithPrefix("nccl");
    const auto init = imports.lower_bound("ncclCommInit");
    if (init == imports.end() || !init->starts_with("ncclCommInit")) continue;
    for (const std::string_view name : imports) {
      void* function = wrapper.Export(name.data());
      if (function != nullptr && nccl.Contains(client.Resolve(name.data())))
        status.Update(client.RedirectImport(name, function));
    }
  }
  dlerror();
  return status;
}

}  // namespace nccl_gate
