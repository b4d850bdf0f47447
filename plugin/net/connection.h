#pragma once

#include <array>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "plugin/net/lane.h"
#include "plugin/net/link.h"
#include "plugin/net/wire.h"
#include "plugin/net/worker.h"

namespace nccl_gate::net {

// One end of a one-way, ordered channel of messages. Nothing waits, and the first error stands.
class Connection {
 public:
  struct Request {
    Connection* connection = nullptr;  // Null while the slot is free.
    uint64_t sequence = 0;
    std::span<std::byte> buffer;
    MessageHeader header;
    std::array<uint64_t, kMaxLanes> tickets{};  // One for each piece.
  };

  Connection(Link link, Direction direction, WorkerPool& workers);
  ~Connection();

  std::string Describe() const;

  // Starts to send the buffer, or to receive into it. Null while too many requests are in flight.
  absl::StatusOr<Request*> Post(std::span<std::byte> buffer);

  // Advances all requests. Once this one is complete, frees it and returns the message's size.
  absl::StatusOr<std::optional<size_t>> Test(Request& request);

  // Makes it safe to free `memory`, by closing the connection if a request still uses it.
  void Release(std::span<const std::byte> memory);

 private:
  struct StaffedLane {
    std::shared_ptr<Lane> lane;
    Worker* worker;  // May be null.
  };

  MessageHeader PlanMessage(size_t size);
  size_t LaneOf(const Request& request, size_t piece) const;
  void Stripe(Request& request);
  absl::Status AdvanceControl();
  absl::StatusOr<size_t> WriteControl(const Request& request);
  absl::StatusOr<size_t> ReadControl(Request& request);
  void AdvanceLanes();
  bool IsComplete(const Request& request) const;
  // Why the request can never complete, if that is so.
  absl::Status Obstacle(const Request& request) const;
  void Fail(const absl::Status& error);

  // NCCL posts and tests on one thread, but releases memory on another.
  std::mutex mutex_;
  Link link_;
  const Direction direction_;
  std::vector<StaffedLane> lanes_;
  const size_t threads_;
  size_t next_lane_ = 0;

  std::array<Request, kMaxRequests> requests_;
  uint64_t posted_ = 0;
  uint64_t announced_ = 0;     // Requests whose part on the control stream is over.
  size_t control_offset_ = 0;  // How far the next one's is.
  absl::Status control_error_;

  Clock::time_point next_lifeline_check_;
  bool peer_gone_ = false;
  absl::Status error_;
};

}  // namespace nccl_gate::net
