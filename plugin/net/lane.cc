#include "plugin/net/lane.h"

namespace nccl_gate::net {

Lane::Lane(std::unique_ptr<Stream> stream, Direction direction)
    : direction_(direction), stream_(std::move(stream)) {}

uint64_t Lane::Add(std::span<std::byte> piece) {
  const uint64_t count = added_.load(std::memory_order_relaxed);
  pieces_[count % pieces_.size()] = piece;
  added_.store(count + 1, std::memory_order_release);
  return count + 1;
}

bool Lane::Advance() {
  if (IsIdle()) return false;
  const std::unique_lock lock(moving_, std::try_to_lock);
  if (!lock || stream_ == nullptr || failed_ || IsIdle()) return false;

  const uint64_t current = done_.load(std::memory_order_relaxed);
  const std::span<std::byte> rest = pieces_[current % pieces_.size()].subspan(offset_);
  // Read before trying, so that the peer's last bytes are not mistaken for its silence.
  const bool last_chance = peer_gone_;
  absl::StatusOr<size_t> count = 0;
  if (!rest.empty()) {
    count = direction_ == Direction::kSend ? stream_->Write({}, rest) : stream_->Read(rest);
    if (last_chance && count.ok() && *count == 0) count = PeerGoneError();
  }
  if (!count.ok()) {
    error_ = count.status();
    failed_ = true;
    return false;
  }
  if (*count < rest.size()) {
    offset_ += *count;
    return *count > 0;
  }
  offset_ = 0;
  done_.store(current + 1, std::memory_order_release);
  return true;
}

void Lane::Close() {
  const std::lock_guard lock(moving_);
  stream_.reset();
}

}  // namespace nccl_gate::net
