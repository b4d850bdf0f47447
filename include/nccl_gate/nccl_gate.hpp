// The C API, with the report as a string.
#pragma once

#include <string>

#include "nccl_gate/nccl_gate.h"

namespace nccl_gate {

// Empty before ncclGatePrepare or the first init.
inline std::string GetReport() {
  std::string json;
  // Another thread's init can make the report grow between two calls.
  for (;;) {
    const size_t length = ncclGateGetReport(&json[0], json.size() + 1);
    const bool is_whole = length <= json.size();
    json.resize(length);
    if (is_whole) return json;
  }
}

}  // namespace nccl_gate
