#pragma once

#include <pthread.h>

#include <csignal>
#include <thread>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "core/base/boundary.h"
#include "core/base/process.h"

namespace nccl_gate {

// A thread that takes none of the host's signals and lets no exception end the process.
template <typename Body>
std::thread StartQuietThread(Body body) {
  sigset_t all;
  sigset_t previous;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &previous);
  const absl::Cleanup restore = [&] { pthread_sigmask(SIG_SETMASK, &previous, nullptr); };
  return std::thread([body = std::move(body)]() mutable { AtBoundary(body); });
}

// Polls until `is_done` holds. False if it does not within `patience`.
bool AwaitCondition(auto is_done, Clock::duration patience) {
  const Clock::time_point deadline = Clock::now() + patience;
  for (; !is_done(); std::this_thread::sleep_for(std::chrono::microseconds(100))) {
    if (Clock::now() >= deadline) return false;
  }
  return true;
}

// Calls `body` with each item at the same time, for items that wait for each other.
template <typename Item>
void SideBySide(const std::vector<Item>& items, auto body) {
  std::vector<std::thread> threads;
  threads.reserve(items.size());
  const absl::Cleanup join = [&] {
    for (std::thread& thread : threads) thread.join();
  };
  for (size_t i = 1; i < items.size(); ++i)
    threads.push_back(StartQuietThread([&, i] { body(items[i]); }));
  if (!items.empty()) body(items[0]);
}

}  // namespace nccl_gate
