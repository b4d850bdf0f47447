#include "tests/fakes/nccl/environment.h"

#include <dlfcn.h>

#include <cstdio>
#include <fstream>
#include <map>
#include <mutex>

#include "core/base/boundary.h"
#include "core/nccl/releases.h"
#include "tests/fakes/topology.h"

namespace nccl_gate::test {
namespace {

std::mutex warning_mutex;
char last_warning[256];

}  // namespace

int Release() { return Number("TEST_NCCL_VERSION", kDefaultRelease); }

void CheckCuda(CUresult result) {
  if (result != CUDA_SUCCESS)
    throw Failure(ncclUnhandledCudaError, "Cuda failure " + std::to_string(result));
}

ncclResult_t Warn(ncclResult_t result, const std::string& text) {
  const std::lock_guard lock(warning_mutex);
  std::snprintf(last_warning, sizeof last_warning, "%s", text.c_str());
  return result;
}

std::string GetEnv(const char* name) {
  struct EnvPlugin {
    const char* name;
    ncclResult_t (*init)(uint8_t, uint8_t, uint8_t, const char*);
    ncclResult_t (*finalize)();
    const char* (*getEnv)(const char*);
  };
  static const EnvPlugin* const plugin = []() -> const EnvPlugin* {
    if (Setting("NCCL_ENV_PLUGIN").empty()) return nullptr;
    void* library = dlopen(Setting("NCCL_ENV_PLUGIN").data(), RTLD_NOW);
    const auto* found = static_cast<EnvPlugin*>(dlsym(library, "ncclEnvPlugin_v1"));
    return found->init(2, 28, 9, "") == ncclSuccess ? found : nullptr;
  }();
  const char* value = plugin == nullptr ? std::getenv(name) : plugin->getEnv(name);
  return value == nullptr ? "" : value;
}

const std::string& Uncached() {
  static const auto& names =
      *new std::string(Release() >= nccl::since::kUncachedSettings ? GetEnv("NCCL_NO_CACHE") : "");
  return names;
}

std::string Param(const char* name) {
  std::string value = GetEnv(name);
  if (Uncached().find(name) != std::string::npos) return value;
  static std::mutex mutex;
  static auto& cache = *new std::map<std::string, std::string>;
  const std::lock_guard lock(mutex);
  return cache.try_emplace(name, value).first->second;
}

bool UsesCuMem(const DriverTable& cuda, int gpu) {
  static const bool uses = [&] {
    const std::string setting = GetEnv("NCCL_CUMEM_ENABLE");
    int supported = 0;
    cuda.attribute(&supported, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, gpu);
    return (setting.empty() ? supported : std::atoi(setting.c_str())) != 0;
  }();
  return uses;
}

void ShowSettings(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    const std::string value = GetEnv(name);
    if (!value.empty() && !Setting("TEST_SHOW_SETTINGS").empty())
      std::printf("NCCL sees %s=%s\n", name, value.c_str());
  }
}

void Record(const std::string& line) {
  if (!Setting("TEST_CALLS").empty())
    std::ofstream(Setting("TEST_CALLS").data(), std::ios::app) << line + "\n";
}

}  // namespace nccl_gate::test

using namespace nccl_gate::test;

NCCL_GATE_EXPORT ncclResult_t pncclGetVersion(int* version) {
  *version = Release();
  return ncclSuccess;
}
NCCL_GATE_EXPORT ncclResult_t ncclGetVersion(int* version) { return pncclGetVersion(version); }

NCCL_GATE_EXPORT const char* ncclGetLastError(ncclComm_t) {
  // Real NCCL hands out its buffer with no lock, which ThreadSanitizer would report.
  thread_local char copy[sizeof last_warning];
  const std::lock_guard lock(warning_mutex);
  std::snprintf(copy, sizeof copy, "%s", last_warning);
  return copy;
}

NCCL_GATE_EXPORT const char* ncclGetErrorString(ncclResult_t result) {
  return result == ncclUnhandledCudaError ? "unhandled cuda error" : "unhandled system error";
}

NCCL_GATE_EXPORT ncclResult_t ncclParamGetParameter(const char*, const char** value, int* length) {
  *value = Uncached().c_str();
  *length = static_cast<int>(Uncached().size());
  return ncclSuccess;
}

NCCL_GATE_EXPORT ncclResult_t ncclMemAlloc(void** memory, size_t) {
  if (const DriverTable* cuda = StartRuntime()) UsesCuMem(*cuda, 0);
  *memory = nullptr;
  return ncclSuccess;
}
NCCL_GATE_EXPORT ncclResult_t ncclMemFree(void*) { return ncclSuccess; }
