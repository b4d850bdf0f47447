#include "core/nccl/driver.h"

#include <dlfcn.h>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"

namespace nccl_gate {

absl::StatusOr<Driver> Driver::Load(const std::string& library) {
  Driver driver;
  driver.handle = dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (driver.handle == nullptr) return absl::NotFoundError(dlerror());
#define NCCL_GATE_BIND(name) driver.name = NCCL_GATE_DRIVER_CALL(driver, name);
  NCCL_GATE_DRIVER_CALLS(NCCL_GATE_BIND)
#undef NCCL_GATE_BIND
  return driver;
}

std::string Driver::UuidOf(CUdevice gpu) const {
  CUuuid uuid{};
  if (cuDeviceGetUuid(&uuid, gpu) != CUDA_SUCCESS) return "";
  return absl::BytesToHexString({uuid.bytes, sizeof uuid.bytes});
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
