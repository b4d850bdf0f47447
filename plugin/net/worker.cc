#include "plugin/net/worker.h"

#include <pthread.h>

#include "core/base/boundary.h"
#include "core/base/thread.h"

namespace nccl_gate::net {
namespace {

// Longer than the pauses within a collective, and between two that follow each other.
constexpr std::chrono::microseconds kPatience{300};
// Longer than it takes to move a piece.
constexpr std::chrono::microseconds kAbsence{100};

}  // namespace

Worker::~Worker() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
    has_news_ = true;
  }
  wake_.notify_one();
  if (thread_.joinable()) thread_.join();
}

void Worker::Enlist(const std::shared_ptr<Lane>& lane) {
  if (lane->enlisted) return;
  {
    const std::lock_guard lock(mutex_);
    if (!std::exchange(started_, true))
      AtBoundary([this] { thread_ = StartQuietThread([this] { Run(); }); });
    if (!thread_.joinable()) return;
    arrivals_.push_back(lane);
    lane->enlisted = true;
    has_news_ = true;
  }
  wake_.notify_one();
}

bool Worker::IsAttending(const Lane& lane, Clock::time_point now) const {
  return lane.enlisted && now - last_seen_.load(std::memory_order_relaxed) < kAbsence;
}

bool Worker::TakeArrivals(std::vector<Entry>& entries) {
  std::unique_lock lock(mutex_);
  if (entries.empty() && !has_news_) {
    last_seen_.store({}, std::memory_order_relaxed);
    wake_.wait(lock, [this] { return has_news_.load(); });
  }
  has_news_ = false;
  for (std::shared_ptr<Lane>& lane : arrivals_) entries.push_back({std::move(lane), Clock::now()});
  arrivals_.clear();
  return !stopping_;
}

void Worker::Run() {
  pthread_setname_np(pthread_self(), "nccl-gate-net");
  std::vector<Entry> entries;
  for (;;) {
    if ((entries.empty() || has_news_) && !TakeArrivals(entries)) return;
    Clock::time_point now = Clock::now();
    last_seen_.store(now, std::memory_order_relaxed);
    bool moved = false;
    for (Entry& entry : entries) {
      if (!entry.lane->Advance()) continue;
      moved = true;
      now = entry.last_moved = Clock::now();
      last_seen_.store(now, std::memory_order_relaxed);
    }
    std::erase_if(entries, [now](const Entry& entry) {
      const bool quiet = now - entry.last_moved > kPatience;
      if (quiet) entry.lane->enlisted = false;
      return quiet;
    });
    if (!moved) std::this_thread::yield();
  }
}

}  // namespace nccl_gate::net
