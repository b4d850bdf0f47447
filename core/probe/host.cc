#include "core/probe/host.h"

#include <ifaddrs.h>
#include <linux/capability.h>
#include <net/if.h>
#include <netinet/in.h>
#include <pthread.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "core/base/file.h"
#include "core/base/text.h"
#include "core/settings/variables.h"

namespace nccl_gate {
namespace {

SharedMemory ReadSharedMemory() {
  struct statvfs usage {};
  if (statvfs("/dev/shm", &usage) != 0) return {.exists = errno != ENOENT};
  SharedMemory shm{.writable = access("/dev/shm", W_OK | X_OK) == 0};
  // A tmpfs without a limit reports no blocks.
  if (usage.f_blocks != 0) {
    shm.size = uint64_t{usage.f_blocks} * usage.f_frsize;
    shm.available = uint64_t{usage.f_bavail} * usage.f_frsize;
  }
  return shm;
}

bool MayLockAnyAmount() {
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {};
  return syscall(SYS_capget, &header, sets) == 0 && (sets[0].effective >> CAP_IPC_LOCK & 1) != 0;
}

std::optional<uint64_t> Finite(rlim_t limit) {
  return limit == RLIM_INFINITY ? std::nullopt : std::optional<uint64_t>(limit);
}

std::optional<std::vector<Interface>> ReadInterfaces() {
  ifaddrs* list = nullptr;
  if (getifaddrs(&list) != 0) return std::nullopt;
  const absl::Cleanup release = [&] { freeifaddrs(list); };
  std::vector<Interface> interfaces;
  for (const ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next) {
    // Older releases take interfaces that are up but not running, so those count too.
    if (entry->ifa_addr == nullptr || (entry->ifa_flags & IFF_UP) == 0) continue;
    const bool ipv4 = entry->ifa_addr->sa_family == AF_INET;
    const bool ipv6 =
        entry->ifa_addr->sa_family == AF_INET6 &&
        !IN6_IS_ADDR_LOOPBACK(&reinterpret_cast<sockaddr_in6*>(entry->ifa_addr)->sin6_addr);
    if (!ipv4 && !ipv6) continue;
    auto known = std::ranges::find(interfaces, std::string_view(entry->ifa_name), &Interface::name);
    if (known == interfaces.end()) known = interfaces.insert(known, {.name = entry->ifa_name});
    known->ipv4 |= ipv4;
    known->ipv6 |= ipv6;
  }
  return interfaces;
}

}  // namespace

bool HasAmdCpu() {
#ifdef __x86_64__
  return __builtin_cpu_is("amd");
#else
  return false;
#endif
}

std::vector<std::string> GpuDeviceNodes() {
  std::vector<std::string> nodes = ListDirectory("/dev");
  std::erase_if(nodes, [](std::string_view name) {
    return !absl::ConsumePrefix(&name, "nvidia") || name.empty() || !absl::ascii_isdigit(name[0]);
  });
  return nodes;
}

void ReadHostFacts(Machine& machine) {
  machine.shm = ReadSharedMemory();
  machine.host_gpus = std::max(
      machine.host_gpus, static_cast<int>(std::max(GpuDeviceNodes().size(), machine.gpus.size())));
  machine.amd_cpu = HasAmdCpu();
  if (utsname system{}; uname(&system) == 0) machine.kernel = system.release;
}

HostName HostIdentity() {
  if (const std::string given = Variable("NCCL_HOSTID"); !given.empty())
    return {given, Digest(given)};
  char name[256] = {};
  gethostname(name, sizeof name - 1);
  return {name, Digest(name + ReadSystemFile("/proc/sys/kernel/random/boot_id"))};
}

std::string SocketScope() {
  struct stat network {};
  if (stat("/proc/self/ns/net", &network) != 0) return "";
  return absl::StrCat(geteuid(), " ", network.st_ino);
}

ProcessFacts ReadProcessFacts() {
  ProcessFacts process{.interfaces = ReadInterfaces()};
  for (const std::string& node : ListDirectory("/dev/infiniband")) {
    process.rdma_devices += node.starts_with("uverbs") ? 1 : 0;
  }
  if (rlimit limit{}; !MayLockAnyAmount() && getrlimit(RLIMIT_MEMLOCK, &limit) == 0) {
    process.memlock_soft = Finite(limit.rlim_cur);
    process.memlock_hard = Finite(limit.rlim_max);
  }
  if (rlimit limit{}; getrlimit(RLIMIT_STACK, &limit) == 0) {
    process.stack_unlimited = limit.rlim_cur == RLIM_INFINITY;
  }
  if (pthread_attr_t defaults; pthread_getattr_default_np(&defaults) == 0) {
    size_t stack = 0;
    pthread_attr_getstacksize(&defaults, &stack);
    pthread_attr_destroy(&defaults);
    process.thread_stack = stack;
  }
  return process;
}

}  // namespace nccl_gate
