#include "plugin/net/network.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "plugin/net/cpu_budget.h"

namespace nccl_gate::net {
namespace {

constexpr int kMostDefaultThreads = 8;
constexpr uint8_t kSharedMemoryLanes = 8;
constexpr int kTcpLanes = 4;
// NCCL does not say when it abandons a connect, as it does on abort.
constexpr std::chrono::minutes kAbandonedAfter{10};

}  // namespace

Network::Network(Settings settings, std::vector<Device> devices)
    : settings_(std::move(settings)), devices_(std::move(devices)) {}

absl::StatusOr<std::unique_ptr<Listener>> Network::Listen(int device) {
  if (absl::Status status = CheckDevice(device); !status.ok()) return status;
  return Listener::Open(devices_[device].interface, settings_);
}

absl::StatusOr<std::unique_ptr<Connection>> Network::Connect(
    int device, std::span<const std::byte, kHandleBytes> handle) {
  if (absl::Status status = CheckDevice(device); !status.ok()) return status;
  const absl::StatusOr<Handle> peer = Handle::Parse(handle);
  if (!peer.ok()) return peer.status();

  const std::lock_guard lock(calls_mutex_);
  const Clock::time_point now = Clock::now();
  Call& call = calls_[peer->token];
  call.last_polled = now;
  if (call.dialer == nullptr) {
    call.dialer = std::make_unique<Dialer>(*peer, RouteFrom(devices_[device]), settings_);
    std::erase_if(calls_, [now](const auto& other) {
      return now - other.second.last_polled > kAbandonedAfter;
    });
  }
  absl::StatusOr<std::optional<Link>> link = call.dialer->Poll();
  if (!link.ok() || link->has_value()) calls_.erase(peer->token);
  return Finish(std::move(link), Direction::kSend);
}

absl::StatusOr<std::unique_ptr<Connection>> Network::Accept(Listener& listener) {
  return Finish(listener.Poll(), Direction::kReceive);
}

absl::Status Network::CheckDevice(int device) const {
  if (device >= 0 && device < std::ssize(devices_)) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("there is no network device ", device));
}

// Sized at the first connection, on NCCL's proxy thread, whose CPU affinity the workers inherit.
WorkerPool& Network::Workers() {
  std::call_once(workers_once_, [this] {
    workers_ = std::make_unique<WorkerPool>(
        settings_.threads.value_or(std::min(kMostDefaultThreads, SpareCpus() * 2 / 3)));
  });
  return *workers_;
}

Dialer::Route Network::RouteFrom(const Device& device) {
  // One thread is slower on several streams than on one, unless the network limits each flow.
  const int streams = std::max(device.nccl_streams, Workers().size() > 0 ? kTcpLanes : 0);
  return {.interface_index = device.interface.index,
          .shared_memory_lanes = kSharedMemoryLanes,
          .tcp_lanes = static_cast<uint8_t>(settings_.streams.value_or(streams))};
}

absl::StatusOr<std::unique_ptr<Connection>> Network::Finish(
    absl::StatusOr<std::optional<Link>> link, Direction direction) {
  if (!link.ok()) return link.status();
  std::optional<Link>& ready = *link;
  if (!ready) return nullptr;
  return std::make_unique<Connection>(*std::move(ready), direction, Workers());
}

}  // namespace nccl_gate::net
