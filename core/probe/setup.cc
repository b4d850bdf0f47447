#include "core/probe/setup.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <system_error>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "core/base/file.h"
#include "core/base/loader_paths.h"
#include "core/base/text.h"
#include "core/nccl/name_filter.h"
#include "core/probe/xml_check.h"

namespace nccl_gate {
namespace {

// The largest that clouds ship have some tens of KiB.
constexpr size_t kLargestXmlFile = kMiB;

bool IsThere(const std::string& path) { return access(path.c_str(), F_OK) == 0; }

std::optional<XmlFile> ReadXmlFile(const std::string& path) {
  if (path.empty()) return std::nullopt;
  struct stat status {};
  if (stat(path.c_str(), &status) != 0 ||
      faccessat(AT_FDCWD, path.c_str(), R_OK, AT_EACCESS) != 0) {
    return XmlFile{.unreadable = std::generic_category().message(errno)};
  }
  // Reading a pipe would take from NCCL what it holds.
  if (!S_ISREG(status.st_mode)) return std::nullopt;
  const absl::StatusOr<std::string> text = ReadFile(path, kLargestXmlFile);
  return text.ok() ? std::optional(CheckXmlAsNcclDoes(*text)) : std::nullopt;
}

bool LoaderMayFind(const std::string& name, const Facts& facts) {
  if (absl::StrContains(name, '/')) return IsThere(name) || absl::StrContains(name, '$');
  if (void* loaded = dlopen(name.c_str(), RTLD_LAZY | RTLD_NOLOAD)) {
    dlclose(loaded);
    return true;
  }
  std::vector<std::string> directories = LoaderSearchPath(nullptr);
  if (facts.library) {
    directories.push_back(facts.library->path.substr(0, facts.library->path.rfind('/')));
  }
  return std::ranges::any_of(
             directories,
             [&](const std::string& folder) { return IsThere(folder + "/" + name); }) ||
         !PathsInLoaderCache(name).empty();
}

bool MayLoadNetPlugin(const UserSettings& user, const Facts& facts) {
  const std::string names = user.Value("NCCL_NET_PLUGIN");
  if (absl::EqualsIgnoreCase(names, "none")) return false;
  for (const std::string_view name : absl::StrSplit(names, ',', absl::SkipEmpty())) {
    if (name == "STATIC_PLUGIN" || LoaderMayFind(std::string(name), facts) ||
        LoaderMayFind(absl::StrCat("libnccl-net-", name, ".so"), facts)) {
      return true;
    }
  }
  return LoaderMayFind("libnccl-net.so", facts);
}

std::vector<RdmaPort> ReadRdmaPorts(const UserSettings& user, int64_t gid_index,
                                    const std::string& root) {
  const std::string devices = root + "/sys/class/infiniband/";
  std::vector<RdmaPort> ports;
  for (const std::string& device : ListDirectory(devices)) {
    for (const std::string& number : ListDirectory(devices + device + "/ports")) {
      const std::string port = absl::StrCat(devices, device, "/ports/", number, "/");
      if (!FilterAdmits(user.Value("NCCL_IB_HCA"), device, std::atoi(number.c_str())) ||
          !absl::StrContains(ReadSystemFile(port + "state"), "ACTIVE")) {
        continue;
      }
      // An entry that is empty, or another network namespace's, reads as zeros.
      const std::string gid = ReadSystemFile(absl::StrCat(port, "gids/", gid_index));
      ports.push_back({absl::StrCat(device, ":", number),
                       ReadSystemFile(port + "link_layer") == "Ethernet" &&
                           IsThere(port + "gids") &&
                           gid.find_first_not_of("0:") == std::string::npos});
    }
  }
  return ports;
}

}  // namespace

SetupFacts ReadSetupFacts(const UserSettings& user, const Facts& facts, const std::string& root) {
  SetupFacts setup{.topology_file = ReadXmlFile(user.Value("NCCL_TOPO_FILE")),
                   .graph_file = ReadXmlFile(user.Value("NCCL_GRAPH_FILE"))};
  const UserSetting* network = user.Find("NCCL_NET");
  if (network != nullptr && !absl::EqualsIgnoreCase(network->value, "Socket")) {
    setup.lacks_net_plugin = !MayLoadNetPlugin(user, facts);
  }
  if (facts.process.rdma_devices == 0) return setup;

  if (const int64_t index = user.Integer("NCCL_IB_GID_INDEX").value_or(-1); index >= 0) {
    setup.rdma_ports = ReadRdmaPorts(user, index, root);
  }
  setup.lacks_peer_memory = !IsThere(root + "/sys/module/nvidia_peermem/version") &&
                            !IsThere(root + "/sys/kernel/mm/memory_peers/nv_mem/version") &&
                            !IsThere(root + "/sys/kernel/mm/memory_peers/nv_mem_nc/version");
  const std::string module = ReadSystemFile(root + "/proc/driver/nvidia/version");
  setup.lacks_dma_buf = !module.empty() && !absl::StrContains(module, "Open Kernel Module");
  return setup;
}

}  // namespace nccl_gate
