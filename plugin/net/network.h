#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "plugin/net/connection.h"
#include "plugin/net/device.h"
#include "plugin/net/dialer.h"
#include "plugin/net/listener.h"
#include "plugin/net/settings.h"

namespace nccl_gate::net {

// The transport as NCCL sees it, whatever the version of its interface. Thread-safe.
// Connect and Accept return null until the handshake is over, and are then called again.
class Network {
 public:
  Network(Settings settings, std::vector<Device> devices);

  const std::vector<Device>& devices() const { return devices_; }

  absl::StatusOr<std::unique_ptr<Listener>> Listen(int device);
  absl::StatusOr<std::unique_ptr<Connection>> Connect(
      int device, std::span<const std::byte, kHandleBytes> handle);
  absl::StatusOr<std::unique_ptr<Connection>> Accept(Listener& listener);

 private:
  struct Call {
    std::unique_ptr<Dialer> dialer;
    Clock::time_point last_polled;
  };

  absl::Status CheckDevice(int device) const;
  WorkerPool& Workers();
  Dialer::Route RouteFrom(const Device& device);
  absl::StatusOr<std::unique_ptr<Connection>> Finish(absl::StatusOr<std::optional<Link>> link,
                                                     Direction direction);

  const Settings settings_;
  const std::vector<Device> devices_;

  std::once_flag workers_once_;
  std::unique_ptr<WorkerPool> workers_;

  // Kept here, since a pointer stored in the handle could not be told from one that a peer sent.
  std::mutex calls_mutex_;
  std::map<Token, Call> calls_;
};

}  // namespace nccl_gate::net
