#include "plugin/net/connection.h"

#include <sys/socket.h>

#include <algorithm>
#include <functional>

#include "absl/strings/str_cat.h"
#include "core/base/text.h"

namespace nccl_gate::net {
namespace {

// A smaller piece costs more than it saves. The bar is lower when it gets a thread of its own.
constexpr size_t kLeastPiece = 64 * kKiB;
constexpr size_t kLeastParallelPiece = 16 * kKiB;
constexpr std::chrono::milliseconds kLifelinePeriod{100};
constexpr size_t kHeaderBytes = sizeof(MessageHeader);

size_t ControlBytes(const MessageHeader& header) {
  return kHeaderBytes + (header.pieces == 0 ? header.size : 0);
}

bool Overlap(std::span<const std::byte> a, std::span<const std::byte> b) {
  const std::less<> before;
  return before(a.data(), b.data() + b.size()) && before(b.data(), a.data() + a.size());
}

}  // namespace

Connection::Connection(Link link, Direction direction, WorkerPool& workers)
    : link_(std::move(link)), direction_(direction), threads_(workers.size()) {
  for (std::unique_ptr<Stream>& stream : link_.lanes) {
    lanes_.push_back({std::make_shared<Lane>(std::move(stream), direction), workers.Next()});
  }
}

Connection::~Connection() { Fail(absl::CancelledError()); }

std::string Connection::Describe() const {
  return absl::StrCat(direction_ == Direction::kSend ? "sending to " : "receiving from ",
                      link_.peer, " over ", link_.shared_memory ? "shared memory" : "TCP");
}

absl::StatusOr<Connection::Request*> Connection::Post(std::span<std::byte> buffer) {
  const std::lock_guard lock(mutex_);
  if (!error_.ok()) return error_;
  Request& request = requests_[posted_ % requests_.size()];
  if (request.connection != nullptr) return nullptr;
  request.connection = this;
  request.sequence = posted_++;
  request.buffer = buffer;
  if (direction_ == Direction::kSend) {
    request.header = PlanMessage(buffer.size());
    Stripe(request);
    if (control_error_.ok()) control_error_ = AdvanceControl();
  }
  return &request;
}

absl::StatusOr<std::optional<size_t>> Connection::Test(Request& request) {
  const std::lock_guard lock(mutex_);
  if (error_.ok() && !IsComplete(request)) {
    // A failure on the way to a later message must not cost one that is already under way: the
    // peer may have sent its last and left.
    if (control_error_.ok()) control_error_ = AdvanceControl();
    AdvanceLanes();
    if (const absl::Status status = Obstacle(request); !status.ok()) Fail(status);
  }
  if (IsComplete(request)) {
    request.connection = nullptr;
    return request.header.size;
  }
  if (!error_.ok()) return error_;
  return std::nullopt;
}

void Connection::Release(std::span<const std::byte> memory) {
  const std::lock_guard lock(mutex_);
  if (std::ranges::any_of(requests_, [&](const Request& request) {
        return request.connection != nullptr && Overlap(request.buffer, memory);
      })) {
    Fail(absl::CancelledError("a buffer was released while in use"));
  }
}

MessageHeader Connection::PlanMessage(size_t size) {
  const size_t in_parallel = std::min(threads_, size / kLeastParallelPiece);
  const size_t pieces = std::min(lanes_.size(), std::max(in_parallel, size / kLeastPiece));
  const MessageHeader header{.size = static_cast<uint32_t>(size),
                             .pieces = static_cast<uint16_t>(pieces),
                             .first_lane = static_cast<uint16_t>(next_lane_)};
  if (pieces > 0) next_lane_ = (next_lane_ + pieces) % lanes_.size();
  return header;
}

size_t Connection::LaneOf(const Request& request, size_t piece) const {
  return (request.header.first_lane + piece) % lanes_.size();
}

void Connection::Stripe(Request& request) {
  for (size_t piece = 0; piece < request.header.pieces; ++piece) {
    const auto& [lane, worker] = lanes_[LaneOf(request, piece)];
    request.tickets[piece] = lane->Add(request.header.Piece(request.buffer, piece));
    if (worker != nullptr) worker->Enlist(lane);
  }
}

absl::Status Connection::AdvanceControl() {
  while (announced_ < posted_) {
    Request& request = requests_[announced_ % requests_.size()];
    const absl::StatusOr<size_t> count =
        direction_ == Direction::kSend ? WriteControl(request) : ReadControl(request);
    if (!count.ok()) return count.status();
    if (*count == 0) return peer_gone_ ? PeerGoneError() : absl::OkStatus();
    control_offset_ += *count;
    if (control_offset_ < ControlBytes(request.header)) continue;
    control_offset_ = 0;
    ++announced_;
    // NCCL may be waiting for this message, and asking for the next would cost a system call.
    if (request.header.pieces == 0) break;
  }
  return absl::OkStatus();
}

absl::StatusOr<size_t> Connection::WriteControl(const Request& request) {
  const size_t in_header = std::min(control_offset_, kHeaderBytes);
  const std::span<std::byte> body =
      request.buffer.first(ControlBytes(request.header) - kHeaderBytes);
  return link_.control->Write(std::as_bytes(std::span(&request.header, 1)).subspan(in_header),
                              body.subspan(control_offset_ - in_header));
}

absl::StatusOr<size_t> Connection::ReadControl(Request& request) {
  if (control_offset_ >= kHeaderBytes) {
    return link_.control->Read(
        request.buffer.first(request.header.size).subspan(control_offset_ - kHeaderBytes));
  }
  absl::StatusOr<size_t> count = link_.control->Read(
      std::as_writable_bytes(std::span(&request.header, 1)).subspan(control_offset_));
  if (count.ok() && control_offset_ + *count == kHeaderBytes) {
    absl::Status valid = request.header.Check(lanes_.size(), request.buffer.size());
    if (!valid.ok()) return valid;
    Stripe(request);
  }
  return count;
}

void Connection::AdvanceLanes() {
  const Clock::time_point now = Clock::now();
  if (!peer_gone_ && now >= next_lifeline_check_) {
    next_lifeline_check_ = now + kLifelinePeriod;
    peer_gone_ = link_.PeerIsGone();
  }
  for (const auto& [lane, worker] : lanes_) {
    if (peer_gone_) lane->NotePeerGone();
    if (lane->IsIdle() || (worker != nullptr && worker->IsAttending(*lane, now))) continue;
    if (lane->Advance() && worker != nullptr && !lane->IsIdle()) worker->Enlist(lane);
  }
}

bool Connection::IsComplete(const Request& request) const {
  if (request.sequence >= announced_) return false;
  for (size_t piece = 0; piece < request.header.pieces; ++piece) {
    if (!lanes_[LaneOf(request, piece)].lane->IsDone(request.tickets[piece])) return false;
  }
  return true;
}

absl::Status Connection::Obstacle(const Request& request) const {
  if (request.sequence >= announced_) return control_error_;
  for (size_t piece = 0; piece < request.header.pieces; ++piece) {
    const Lane& lane = *lanes_[LaneOf(request, piece)].lane;
    absl::Status status = lane.status();
    if (!status.ok() && !lane.IsDone(request.tickets[piece])) return status;
  }
  return absl::OkStatus();
}

// Closes everything, so that the peer fails too and no worker touches NCCL's buffers again.
void Connection::Fail(const absl::Status& error) {
  if (!error_.ok()) return;
  for (const StaffedLane& staffed : lanes_) staffed.lane->Close();
  link_.control.reset();
  shutdown(link_.lifeline.get(), SHUT_RDWR);
  error_ = error;
}

}  // namespace nccl_gate::net
