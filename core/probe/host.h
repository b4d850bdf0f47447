// Facts that need no GPU driver. All are quick to read.
#pragma once

#include <string>
#include <vector>

#include "core/facts/facts.h"

namespace nccl_gate {

bool HasAmdCpu();

// The names of the /dev/nvidiaN nodes.
std::vector<std::string> GpuDeviceNodes();

// Sets `shm`, `host_gpus`, `amd_cpu` and `kernel`.
void ReadHostFacts(Machine& machine);

struct HostName {
  std::string name;  // For people.
  std::string id;    // The same for the ranks that NCCL takes to be on one host.
};
HostName HostIdentity();

// The same for processes that reach each other's abstract sockets. Empty if that cannot be told.
std::string SocketScope();

ProcessFacts ReadProcessFacts();

}  // namespace nccl_gate
