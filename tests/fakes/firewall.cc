// Keeps the gate, and nothing else, from connecting over IP. With TEST_FIREWALL=reject the call is
// refused, and otherwise it never ends. It creates the file TEST_MARKER when it has acted.

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "core/base/boundary.h"
#include "tests/fakes/topology.h"

NCCL_GATE_EXPORT int connect(int fd, const sockaddr* address, socklen_t size) {
  using nccl_gate::test::Setting;
  Dl_info caller{};
  dladdr(__builtin_return_address(0), &caller);
  if (address->sa_family == AF_UNIX || std::strstr(caller.dli_fname, "libnccl-gate") == nullptr)
    return reinterpret_cast<decltype(&connect)>(dlsym(RTLD_NEXT, "connect"))(fd, address, size);
  close(creat(Setting("TEST_MARKER").data(), 0600));
  const bool rejects = Setting("TEST_FIREWALL") == "reject";
  if (!rejects) {
    // A socket whose buffer is full takes nothing and never turns writable, as one that connects.
    int ends[2];
    socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends);
    for (const char filler[4096] = {}; write(ends[0], filler, sizeof filler) > 0;) {
    }
    dup2(ends[0], fd);
    close(ends[0]);
  }
  errno = rejects ? ECONNREFUSED : EINPROGRESS;
  return -1;
}
