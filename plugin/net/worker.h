#pragma once

#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "core/base/process.h"
#include "plugin/net/lane.h"

namespace nccl_gate::net {

// A thread that moves the pieces of some lanes. It polls while bytes flow, since waking takes
// longer than copying a piece, and sleeps soon after they stop.
//
// It only adds speed. NCCL's own thread advances every lane that its worker is not attending to,
// so a worker that is asleep, preempted or could not be started holds nothing up.
class Worker {
 public:
  ~Worker();

  // Starts or wakes the thread as needed.
  void Enlist(const std::shared_ptr<Lane>& lane);
  bool IsAttending(const Lane& lane, Clock::time_point now) const;

 private:
  struct Entry {
    std::shared_ptr<Lane> lane;
    Clock::time_point last_moved;
  };

  void Run();
  // Sleeps while there is nothing to do. False means stop.
  bool TakeArrivals(std::vector<Entry>& entries);

  std::mutex mutex_;
  std::condition_variable wake_;
  std::vector<std::shared_ptr<Lane>> arrivals_;
  bool started_ = false;
  bool stopping_ = false;
  std::thread thread_;
  std::atomic<bool> has_news_ = false;
  alignas(128) std::atomic<Clock::time_point> last_seen_{};
};

// The workers of a process, which all its connections share.
class WorkerPool {
 public:
  explicit WorkerPool(size_t size) : workers_(size) {}

  size_t size() const { return workers_.size(); }
  // Each in turn. Null when the pool is empty.
  Worker* Next() { return workers_.empty() ? nullptr : &workers_[turn_++ % workers_.size()]; }

 private:
  std::vector<Worker> workers_;
  std::atomic<size_t> turn_ = 0;
};

}  // namespace nccl_gate::net
