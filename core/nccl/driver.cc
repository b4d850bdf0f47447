#include "core/nccl/driver.h"

#include <dlfcn.h>

#include "absl/strings/str_cat.h"

namespace nccl_gate {
namespace {

template <typename... Arguments>
void Bind(CUresult (*&function)(Arguments...), void* handle, const char* symbol) {
  function = reinterpret_cast<CUresult (*)(Arguments...)>(dlsym(handle, symbol));
  if (function == nullptr) function = [](Arguments...) { return CUDA_ERROR_NOT_SUPPORTED; };
}

}  // namespace

absl::StatusOr<Driver> Driver::Load(const std::string& library) {
  Driver driver;
  driver.handle = dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (driver.handle == nullptr) return absl::NotFoundError(dlerror());
// Two steps, so that cuda.h first turns cuMemAlloc into cuMemAlloc_v2.
#define NCCL_GATE_QUOTE(name) #name
#define NCCL_GATE_BIND(name) Bind(driver.name, driver.handle, NCCL_GATE_QUOTE(name));
  NCCL_GATE_DRIVER_CALLS(NCCL_GATE_BIND)
#undef NCCL_GATE_BIND
#undef NCCL_GATE_QUOTE
  return driver;
}

std::string Driver::ErrorText(CUresult result) const {
  const char* text = nullptr;
  if (cuGetErrorString(result, &text) != CUDA_SUCCESS || text == nullptr) return "unknown error";
  return text;
}

absl::Status Driver::Check(CUresult result, const char* call) const {
  if (result == CUDA_SUCCESS) return absl::OkStatus();
  return absl::InternalError(absl::StrCat(call, ": ", ErrorText(result)));
}

}  // namespace nccl_gate
