#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>

#include "plugin/net/stream.h"
#include "plugin/net/wire.h"

namespace nccl_gate::net {

// A stream with a queue of pieces to move over it. One thread at a time adds pieces; any thread
// may move them.
class Lane {
 public:
  Lane(std::unique_ptr<Stream> stream, Direction direction);

  // Returns a ticket for IsDone. At most kMaxRequests pieces may be waiting.
  uint64_t Add(std::span<std::byte> piece);
  bool IsDone(uint64_t ticket) const { return done_.load(std::memory_order_acquire) >= ticket; }
  bool IsIdle() const { return IsDone(added_.load(std::memory_order_acquire)); }

  // Moves some bytes unless another thread is doing so, and says whether it did.
  bool Advance();

  // From now on, having to wait is an error.
  void NotePeerGone() { peer_gone_ = true; }
  absl::Status status() const { return failed_ ? error_ : absl::OkStatus(); }

  // Afterwards no thread touches a piece again.
  void Close();

  // Whether a worker has this lane on its list.
  std::atomic<bool> enlisted = false;

 private:
  const Direction direction_;
  std::array<std::span<std::byte>, kMaxRequests> pieces_;
  std::atomic<uint64_t> added_ = 0;
  std::atomic<uint64_t> done_ = 0;
  std::atomic<bool> peer_gone_ = false;
  std::atomic<bool> failed_ = false;
  absl::Status error_;  // Written once, before `failed_`.

  // On a cache line of its own, which the thread that polls the fields above leaves alone.
  alignas(128) std::mutex moving_;
  std::unique_ptr<Stream> stream_;
  size_t offset_ = 0;
};

}  // namespace nccl_gate::net
