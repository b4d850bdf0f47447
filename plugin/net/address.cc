#include "plugin/net/address.h"

#include <arpa/inet.h>

#include <cstring>

#include "absl/strings/str_cat.h"

namespace nccl_gate::net {

std::optional<Address> Address::From(const sockaddr* address) {
  if (address == nullptr) return std::nullopt;
  Address result{.ipv6 = address->sa_family == AF_INET6};
  if (address->sa_family == AF_INET) {
    sockaddr_in v4;
    std::memcpy(&v4, address, sizeof v4);
    std::memcpy(result.bytes.data(), &v4.sin_addr, sizeof v4.sin_addr);
    result.port = ntohs(v4.sin_port);
  } else if (address->sa_family == AF_INET6) {
    sockaddr_in6 v6;
    std::memcpy(&v6, address, sizeof v6);
    std::memcpy(result.bytes.data(), &v6.sin6_addr, sizeof v6.sin6_addr);
    result.port = ntohs(v6.sin6_port);
  } else {
    return std::nullopt;
  }
  return result;
}

socklen_t Address::Fill(sockaddr_storage& address, unsigned interface_index) const {
  if (!ipv6) {
    sockaddr_in v4{.sin_family = AF_INET, .sin_port = htons(port)};
    std::memcpy(&v4.sin_addr, bytes.data(), sizeof v4.sin_addr);
    std::memcpy(&address, &v4, sizeof v4);
    return sizeof v4;
  }
  sockaddr_in6 v6{.sin6_family = AF_INET6, .sin6_port = htons(port)};
  std::memcpy(&v6.sin6_addr, bytes.data(), sizeof v6.sin6_addr);
  if (IN6_IS_ADDR_LINKLOCAL(&v6.sin6_addr)) v6.sin6_scope_id = interface_index;
  std::memcpy(&address, &v6, sizeof v6);
  return sizeof v6;
}

std::string Address::ToString() const {
  char host[INET6_ADDRSTRLEN] = {};
  inet_ntop(family(), bytes.data(), host, sizeof host);
  if (port == 0) return host;
  return ipv6 ? absl::StrCat("[", host, "]:", port) : absl::StrCat(host, ":", port);
}

}  // namespace nccl_gate::net
