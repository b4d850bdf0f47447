#include "wrapper/next.h"

#include <dlfcn.h>

#include <cstdint>
#include <cstdio>
#include <initializer_list>

#include "core/runtime/entry.h"

namespace nccl_gate {
namespace {

const char* PathOf(const void* address) {
  Dl_info info{};
  return dladdr(address, &info) == 0 ? nullptr : info.dli_fname;
}

// The twins that NCCL exports for profilers are the ones that nothing interposes.
const void* FindNccl(void* scope) {
  const void* address = dlsym(scope, "pncclGetVersion");
  return address != nullptr ? address : dlsym(scope, "ncclGetVersion");
}

// Looks in the NCCL that a loaded object is, or depends on.
Next FindThrough(const char* object, const char* name) {
  void* handle = object == nullptr ? nullptr : dlopen(object, RTLD_LAZY | RTLD_NOLOAD);
  if (handle == nullptr) return {};
  Next next{.nccl_address = FindNccl(handle)};
  dlclose(handle);
  // Asking NCCL itself cannot lead back to a gate that the object depends on as well.
  const char* nccl_path = next.nccl_address == nullptr ? nullptr : PathOf(next.nccl_address);
  if (nccl_path != nullptr && (handle = dlopen(nccl_path, RTLD_LAZY | RTLD_NOLOAD)) != nullptr) {
    next.function = dlsym(handle, name);
    dlclose(handle);
  }
  return next;
}

}  // namespace

Next FindNext(const char* name, const void* caller) {
  Next next{dlsym(RTLD_NEXT, name), FindNccl(RTLD_NEXT)};
  // A library that hooks dlsym takes the caller's place, and RTLD_NEXT then leads back here.
  if (next.function != nullptr &&
      PathOf(next.function) == PathOf(reinterpret_cast<void*>(PathOf))) {
    next = FindThrough(PathOf(next.nccl_address), name);
  }
  // Python loads extensions, and the NCCL they need, where RTLD_NEXT does not look.
  for (const char* object : {PathOf(caller), nccl::kSoname}) {
    if (next.nccl_address == nullptr) next = FindThrough(object, name);
  }
  // A failed lookup must not look like the host's own.
  dlerror();
  return next;
}

void* FindNextQuickly(const char* name, const void* caller) {
  struct Found {
    const char* name;
    const void* caller;
    void* function;
  };
  thread_local Found recent[64];
  const uintptr_t key = reinterpret_cast<uintptr_t>(caller) + reinterpret_cast<uintptr_t>(name);
  Found& found = recent[key * 0x9E3779B97F4A7C15 >> 58];
  if (found.name == name && found.caller == caller) return found.function;
  void* function = FindNext(name, caller).function;
  if (function == nullptr) return nullptr;
  dlopen(PathOf(function), RTLD_LAZY | RTLD_NOLOAD);
  found = {name, caller, function};
  return function;
}

void ReportMissing(const char* name, const Next& next) {
  char message[1024];
  if (next.nccl_address == nullptr) {
    std::snprintf(message, sizeof message,
                  "%s was called, but no NCCL is loaded; install NCCL 2.21 or later, and check "
                  "which file %s is",
                  name, nccl::kSoname);
  } else {
    std::snprintf(message, sizeof message, "%s has no %s; the program needs a newer NCCL",
                  PathOf(next.nccl_address), name);
  }
  nccl_gate::core::Log(message);
}

}  // namespace nccl_gate
