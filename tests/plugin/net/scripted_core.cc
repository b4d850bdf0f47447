// Linked into net_peer, or preloaded, so that it comes before the real core. It shows what the
// plugin asks of the core, and answers as SCRIPTED_CORE says: "passive", "refuses",
// "encrypts" or none of these.

#include <cstdio>
#include <cstdlib>
#include <string_view>

#include "core/runtime/entry.h"

namespace {

bool ScriptIs(std::string_view word) {
  const char* script = std::getenv("SCRIPTED_CORE");
  return script != nullptr && word == script;
}

}  // namespace

ncclResult_t nccl_gate::core::Enter(const void* nccl_address, nccl_gate::WayIn way) {
  if (nccl_address != nullptr && way == nccl_gate::WayIn::kNetPlugin) {
    std::fputs("core entered\n", stderr);
  }
  return ScriptIs("refuses") ? ncclInvalidUsage : ncclSuccess;
}

bool nccl_gate::core::MayEncrypt(const void*) { return ScriptIs("encrypts"); }

bool nccl_gate::core::MayAct() { return !ScriptIs("passive"); }

void nccl_gate::core::Log(const char* message) { std::fprintf(stderr, "nccl-gate: %s\n", message); }
