#include "plugin/net/device.h"

#include <algorithm>
#include <climits>
#include <cstdlib>

#include "absl/strings/numbers.h"
#include "core/base/file.h"
#include "plugin/net/settings.h"
#include "plugin/net/wire.h"

namespace nccl_gate::net {
namespace {

constexpr int kUnknownSpeedMbps = 10000;

// Clouds limit each flow, so NCCL has defaults of its own for their adapters.
int NcclStreams(const std::string& vendor) {
  const bool amazon = vendor == "0x1d0f";
  const bool google = vendor == "0x1ae0";
  const auto factor = [](const char* name, long long fallback) {
    const long long value = NcclNumber(name).value_or(fallback);
    return static_cast<int>(value < 0 ? fallback : std::min<long long>(value, kMaxLanes));
  };
  const int threads = factor("NCCL_SOCKET_NTHREADS", amazon ? 2 : google ? 4 : 0);
  return std::min(kMaxLanes, threads * factor("NCCL_NSOCKS_PERTHREAD", amazon ? 8 : 1));
}

}  // namespace

Device Device::Describe(const Interface& interface, const std::string& root) {
  const std::string directory = root + "/sys/class/net/" + interface.name;
  Device device{.interface = interface,
                .nccl_streams = NcclStreams(ReadSystemFile(directory + "/device/vendor"))};
  char path[PATH_MAX];
  if (realpath((directory + "/device").c_str(), path) != nullptr) device.pci_path = path;
  if (!absl::SimpleAtoi(ReadSystemFile(directory + "/speed"), &device.speed_mbps) ||
      device.speed_mbps <= 0) {
    device.speed_mbps = kUnknownSpeedMbps;
  }
  return device;
}

}  // namespace nccl_gate::net
