// Someone else's env plugin, which passes the environment on.

#include <nccl.h>

#include <cstdint>
#include <cstdlib>

#include "core/base/boundary.h"

struct __attribute__((visibility("default"))) OtherEnvPlugin {
  const char* name = "other";
  ncclResult_t (*init)(uint8_t, uint8_t, uint8_t, const char*) =
      [](uint8_t, uint8_t, uint8_t, const char*) { return ncclSuccess; };
  ncclResult_t (*finalize)() = [] { return ncclSuccess; };
  const char* (*getEnv)(const char*) = [](const char* variable) -> const
      char* { return std::getenv(variable); };
};

NCCL_GATE_EXPORT const OtherEnvPlugin ncclEnvPlugin_v1{};
