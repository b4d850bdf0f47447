#include "plugin/net/interfaces.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>

#include <algorithm>
#include <functional>

#include "absl/cleanup/cleanup.h"
#include "core/nccl/name_filter.h"
#include "core/settings/variables.h"

namespace nccl_gate::net {
namespace {

constexpr size_t kMaxInterfaces = 16;
constexpr Address kIpv6Loopback{.ipv6 = true,
                                .bytes = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1}};

// The first address of each interface that passes.
std::vector<Interface> Matching(const std::vector<Interface>& all,
                                const std::function<bool(const Interface&)>& passes) {
  std::vector<Interface> found;
  for (const Interface& interface : all) {
    const bool known = std::ranges::count(found, interface.name, &Interface::name) != 0;
    if (!known && found.size() < kMaxInterfaces && passes(interface)) found.push_back(interface);
  }
  return found;
}

std::vector<Interface> Named(const std::vector<Interface>& all, std::string_view filter) {
  const std::string family = Variable("NCCL_SOCKET_FAMILY");
  return Matching(all, [&](const Interface& interface) {
    return family != (interface.address.ipv6 ? "AF_INET" : "AF_INET6") &&
           interface.address != kIpv6Loopback && FilterAdmits(filter, interface.name);
  });
}

// NCCL_COMM_ID is HOST:PORT or [ADDRESS%SCOPE]:PORT.
std::optional<Address> RootAddress() {
  const std::string id = Variable("NCCL_COMM_ID");
  if (id.size() < 2) return std::nullopt;
  const std::string host =
      id[0] == '[' ? id.substr(1, id.find_first_of("%]") - 1) : id.substr(0, id.find(':'));
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (getaddrinfo(host.c_str(), nullptr, &hints, &found) != 0) return std::nullopt;
  const absl::Cleanup release = [found] { freeaddrinfo(found); };
  return Address::From(found->ai_addr);
}

std::vector<Interface> OnRootSubnet(const std::vector<Interface>& all) {
  const std::optional<Address> root = RootAddress();
  if (!root) return {};
  std::vector<Interface> found = Matching(all, [&](const Interface& interface) {
    for (size_t i = 0; i < root->bytes.size(); ++i) {
      if ((interface.address.bytes[i] ^ root->bytes[i]) & interface.netmask.bytes[i]) return false;
    }
    return interface.address.ipv6 == root->ipv6;
  });
  if (found.size() > 1) found.resize(1);
  return found;
}

}  // namespace

std::vector<Interface> ListInterfaces() {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) return {};
  const absl::Cleanup release = [first] { freeifaddrs(first); };
  std::vector<Interface> all;
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    const std::optional<Address> address = Address::From(entry->ifa_addr);
    if (!address || (entry->ifa_flags & IFF_RUNNING) == 0) continue;
    all.push_back({.name = entry->ifa_name,
                   .index = if_nametoindex(entry->ifa_name),
                   .address = *address,
                   .netmask = Address::From(entry->ifa_netmask).value_or(Address{})});
  }
  return all;
}

std::vector<Interface> ChooseInterfaces(const std::vector<Interface>& all) {
  // NCCL ignores a value of one character.
  const std::string filter = Variable("NCCL_SOCKET_IFNAME");
  if (filter.size() > 1) return Named(all, filter);

  std::vector<Interface> found = Named(all, "ib");
  if (found.empty()) found = OnRootSubnet(all);
  for (const char* fallback : {"^docker,lo,virbr", "docker", "lo", "virbr"}) {
    if (found.empty()) found = Named(all, fallback);
  }
  return found;
}

}  // namespace nccl_gate::net
