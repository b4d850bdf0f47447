#pragma once

#include <netinet/in.h>
#include <sys/socket.h>

#include <array>
#include <cstdint>
#include <optional>
#include <string>

namespace nccl_gate::net {

// An IPv4 or IPv6 address and port.
struct Address {
  // Nothing for a null pointer or another family.
  static std::optional<Address> From(const sockaddr* address);

  // `interface_index` says on which link a link-local address lies. Returns the length.
  socklen_t Fill(sockaddr_storage& address, unsigned interface_index) const;
  int family() const { return ipv6 ? AF_INET6 : AF_INET; }
  std::string ToString() const;

  bool operator==(const Address&) const = default;

  bool ipv6 = false;
  std::array<uint8_t, 16> bytes{};  // IPv4 uses the first four.
  uint16_t port = 0;
};

}  // namespace nccl_gate::net
