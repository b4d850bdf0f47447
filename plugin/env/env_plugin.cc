// The whole gate for programs that cannot be interposed: NCCL asks this plugin for every setting.

#include <atomic>
#include <cstdint>
#include <string_view>

#include "core/runtime/entry.h"

namespace {

std::atomic<const void*> nccl_address;

ncclResult_t Enter() { return nccl_gate::core::Enter(nccl_address, nccl_gate::WayIn::kEnvPlugin); }

ncclResult_t Start(const void* caller) {
  nccl_address = caller;
  // This also runs for ncclGetUniqueId, in parents that never make a communicator, so probing
  // waits for a question that needs it. But only here can strict mode return an error.
  return nccl_gate::core::IsStrict() ? Enter() : ncclSuccess;
}

// Every init asks for one of these before it creates a pool or a segment.
bool BeginsAnInit(std::string_view name) {
  return name.starts_with("NCCL_CUMEM_") || name == "NCCL_COMM_BLOCKING";
}

const char* GetEnv(const char* name) {
  if (BeginsAnInit(name)) Enter();
  return nccl_gate::core::Setting(name);
}

ncclResult_t Finalize() { return ncclSuccess; }

template <typename... Rest>
ncclResult_t Init(uint8_t /*major*/, uint8_t /*minor*/, uint8_t /*patch*/, const char* /*suffix*/,
                  Rest...) {
  return Start(__builtin_return_address(0));
}

}  // namespace

template <typename... Rest>
struct __attribute__((visibility("default"))) EnvPlugin {
  const char* name;
  ncclResult_t (*init)(uint8_t, uint8_t, uint8_t, const char*, Rest...);
  ncclResult_t (*finalize)();
  const char* (*getEnv)(const char*);
};

// From NCCL 2.28.7.
NCCL_GATE_EXPORT const EnvPlugin<> ncclEnvPlugin_v1 = {
    .name = "gate", .init = Init<>, .finalize = Finalize, .getEnv = GetEnv};

// NCCL 2.30.7 adds a logger.
NCCL_GATE_EXPORT const EnvPlugin<nccl_gate::nccl::Logger> ncclEnvPlugin_v2 = {
    .name = "gate", .init = Init<nccl_gate::nccl::Logger>, .finalize = Finalize, .getEnv = GetEnv};
