#pragma once

#include <string>

#include "plugin/net/interfaces.h"

namespace nccl_gate::net {

// A network interface as offered to NCCL. Place and speed are those that its Socket transport
// reports, so NCCL picks the same rings, algorithms and protocols with the plugin as without.
struct Device {
  // `root` is where /sys is found.
  static Device Describe(const Interface& interface, const std::string& root = "");

  Interface interface;
  std::string pci_path;  // Empty for a virtual interface.
  int speed_mbps = 0;
  int nccl_streams = 0;  // How many sockets NCCL would stripe over here; usually none.
};

}  // namespace nccl_gate::net
