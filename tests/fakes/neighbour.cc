// Another preloaded library that hooks dlsym and cuGetProcAddress, as GPU-sharing layers such as
// HAMi do.

#include <cuda.h>
#include <dlfcn.h>

#include <atomic>
#include <cstdio>
#include <cstring>

namespace {

std::atomic<void*> next_lookup;
std::atomic<void*> next_free;

CUresult Free(CUdeviceptr memory) {
  return reinterpret_cast<decltype(&cuMemFree)>(next_free.load())(memory);
}

CUresult Lookup(const char* name, void** function, int version, cuuint64_t flags,
                CUdriverProcAddressQueryResult* status) {
  const CUresult result = reinterpret_cast<decltype(&cuGetProcAddress)>(next_lookup.load())(
      name, function, version, flags, status);
  if (std::strcmp(name, "cuGetProcAddress") == 0 && version >= 12000) {
    *function = reinterpret_cast<void*>(Lookup);
  } else if (std::strcmp(name, "cuMemFree") == 0 && version >= 3020) {
    next_free = *function;
    *function = reinterpret_cast<void*>(Free);
    std::puts("the neighbour hooked cuMemFree");
  }
  return result;
}

}  // namespace

// Like those layers, it becomes the caller for RTLD_NEXT, which then starts from here.
extern "C" __attribute__((visibility("default"))) void* dlsym(void* handle, const char* name) {
  static const auto real = reinterpret_cast<void* (*)(void*, const char*)>(
      dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.2.5") ?: dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.17"));
  void* found = real(handle, name);
  if (found == nullptr || std::strcmp(name, "cuGetProcAddress_v2") != 0) return found;
  next_lookup = found;
  return reinterpret_cast<void*>(Lookup);
}
