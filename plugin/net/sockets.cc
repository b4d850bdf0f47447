#include "plugin/net/sockets.h"

#include <fcntl.h>
#include <netinet/tcp.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <algorithm>
#include <cstddef>

#include "absl/strings/str_cat.h"
#include "core/base/file.h"

namespace nccl_gate::net {
namespace {

constexpr int kBacklog = 1024;

UniqueFd NewSocket(int family, int type) {
  return UniqueFd(socket(family, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
}

// Sandboxed kernels lack some options, and none is needed for right results.
void TrySetOption(int socket, int level, int option, int value) {
  setsockopt(socket, level, option, &value, sizeof value);
}

std::string FileName(uint64_t name) {
  return absl::StrCat("nccl-gate-net-", absl::Hex(name, absl::kZeroPad16));
}

// A socket on which `call`, bind or connect, has succeeded.
template <typename Call>
UniqueFd OpenLocal(const LocalAddress& place, Call call) {
  sockaddr_un address{.sun_family = AF_UNIX};
  std::string path = place.directory.empty() ? '\0' + FileName(place.name) : place.Path();
  UniqueFd directory;
  if (path.size() >= sizeof address.sun_path) {
    directory.Reset(open(place.directory.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
    if (!directory) return {};
    path = absl::StrCat("/proc/self/fd/", directory.get(), "/", FileName(place.name));
  }
  std::ranges::copy(path, address.sun_path);
  const auto length = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + path.size());
  UniqueFd socket = NewSocket(AF_UNIX, SOCK_SEQPACKET);
  if (!socket || call(socket.get(), reinterpret_cast<sockaddr*>(&address), length) != 0) return {};
  return socket;
}

}  // namespace

bool WouldBlock() { return errno == EAGAIN || errno == EINTR; }

absl::StatusOr<UniqueFd> ListenTcp(Address& address, unsigned interface_index) {
  const std::string action = "listen on " + address.ToString();
  sockaddr_storage storage{};
  socklen_t length = address.Fill(storage, interface_index);
  auto* generic = reinterpret_cast<sockaddr*>(&storage);
  UniqueFd socket = NewSocket(address.family(), SOCK_STREAM);
  if (!socket || bind(socket.get(), generic, length) != 0 || listen(socket.get(), kBacklog) != 0 ||
      getsockname(socket.get(), generic, &length) != 0) {
    return ErrnoError(action);
  }
  address = Address::From(generic).value_or(address);
  return socket;
}

absl::Status ConnectError() {
  if (errno == ETIMEDOUT) return absl::DeadlineExceededError("no answer");
  const bool has_no_route = errno == EHOSTUNREACH || errno == ENETUNREACH;
  const absl::Status error = ErrnoError("connect");
  return has_no_route ? absl::NotFoundError(error.message()) : error;
}

absl::StatusOr<UniqueFd> ConnectTcp(const Address& address, unsigned interface_index) {
  sockaddr_storage storage{};
  const socklen_t length = address.Fill(storage, interface_index);
  UniqueFd socket = NewSocket(address.family(), SOCK_STREAM);
  if (!socket) return ErrnoError("socket");
  TrySetOption(socket.get(), IPPROTO_TCP, TCP_NODELAY, 1);
  if (connect(socket.get(), reinterpret_cast<sockaddr*>(&storage), length) != 0 &&
      errno != EINPROGRESS && errno != EINTR) {
    return ConnectError();
  }
  return socket;
}

void KeepAlive(int socket, std::chrono::seconds timeout) {
  const int seconds = static_cast<int>(timeout.count());
  const int interval = std::max(1, seconds / 7);
  const int probes = std::max(1, seconds * 2 / 3 / interval);
  TrySetOption(socket, IPPROTO_TCP, TCP_KEEPIDLE, std::max(1, seconds - probes * interval));
  TrySetOption(socket, IPPROTO_TCP, TCP_KEEPINTVL, interval);
  TrySetOption(socket, IPPROTO_TCP, TCP_KEEPCNT, probes);
  // Probes wait while a byte of the handshake is unacknowledged.
  TrySetOption(socket, IPPROTO_TCP, TCP_USER_TIMEOUT, seconds * 1000);
  TrySetOption(socket, SOL_SOCKET, SO_KEEPALIVE, 1);
}

std::string LocalAddress::Path() const { return absl::StrCat(directory, "/", FileName(name)); }

absl::StatusOr<UniqueFd> ListenLocal(const LocalAddress& address) {
  const std::string action =
      "listen in " + (address.directory.empty() ? "the abstract namespace" : address.directory);
  UniqueFd socket = OpenLocal(address, bind);
  if (!socket || listen(socket.get(), kBacklog) != 0) return ErrnoError(action);
  // Containers may run as different users. The token decides who gets in.
  if (!address.directory.empty()) chmod(address.Path().c_str(), 0666);
  return socket;
}

UniqueFd ConnectLocal(const LocalAddress& address) { return OpenLocal(address, connect); }

}  // namespace nccl_gate::net
