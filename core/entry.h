// The calls between the thin libraries and libnccl-gate-core.so, which holds a process's one copy
// of the gate's state. Private: the libraries of one release only work with each other.
// All are thread-safe and throw nothing. `nccl_address` is any address inside the NCCL in question.
#pragma once

#include "core/base/boundary.h"
#include "core/nccl/abi.h"

namespace nccl_gate {

enum class WayIn : int { kWrapper, kEnvPlugin, kNetPlugin };

// What a tuner may go by. The same for all ranks of a host. The strings live as long as the
// process.
struct TunerView {
  int nccl_version;
  bool may_act;            // False in the modes `report` and `off`, where nothing else is set.
  bool multicast_works;    // False only when it, VMM or descriptor sharing is proven broken.
  const char* gpus;        // The distinct models, sorted, joined by " + ".
  const char* conditions;  // The plan's settings and repairs, as one canonical line.
};

}  // namespace nccl_gate

// Probes, plans and repairs, once for each NCCL. Anything but success means that strict mode
// refuses.
NCCL_GATE_EXPORT nccl_gate::nccl::Result ncclGateCoreEnter(const void* nccl_address,
                                                           nccl_gate::WayIn way);

// Probes and plans if that has not happened yet, and changes nothing.
NCCL_GATE_EXPORT void ncclGateCoreTunerView(const void* nccl_address, nccl_gate::TunerView* view);

// False in the modes `report` and `off`.
NCCL_GATE_EXPORT bool ncclGateCoreMayAct();

// One "nccl-gate:" line, wherever the host has routed the log. Silent in the mode `off`.
NCCL_GATE_EXPORT void ncclGateCoreLog(const char* message);
