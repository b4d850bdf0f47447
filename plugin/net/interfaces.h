#pragma once

#include <string>
#include <vector>

#include "plugin/net/address.h"

namespace nccl_gate::net {

// One address of a running network interface.
struct Interface {
  std::string name;
  unsigned index = 0;
  Address address;
  Address netmask;
};

std::vector<Interface> ListInterfaces();

// Those that NCCL's Socket transport would use, given NCCL_SOCKET_IFNAME, NCCL_SOCKET_FAMILY and
// NCCL_COMM_ID. Its bootstrap connections have already shown that this choice reaches the peers.
std::vector<Interface> ChooseInterfaces(const std::vector<Interface>& all);

}  // namespace nccl_gate::net
