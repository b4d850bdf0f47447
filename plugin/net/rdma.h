#pragma once

#include <optional>
#include <string>

namespace nccl_gate::net {

// "DEVICE:PORT" of an active RDMA port that this process may open and that NCCL_IB_DISABLE and
// NCCL_IB_HCA allow. `root` is where /sys and /dev are found.
std::optional<std::string> FindRdmaPort(const std::string& root = "");

// Without the verbs library NCCL can use no port.
bool VerbsLibraryLoads();

}  // namespace nccl_gate::net
