#pragma once

#include <pthread.h>

#include <atomic>
#include <memory>
#include <tuple>

namespace nccl_gate {

// This process's one T. It is never destroyed, because NCCL's threads outlive static destructors.
// A forked child gets a new one, because the threads that held the old one's locks are gone.
template <typename T>
T& PerProcess() {
  static std::atomic<T*> current;
  static std::atomic<T*> abandoned;  // Keeps leak checkers quiet.
  static std::atomic_flag has_fork_handler;
  if (T* known = current) return *known;
  if (!has_fork_handler.test_and_set())
    pthread_atfork(nullptr, nullptr, [] { abandoned = current.exchange(nullptr); });
  auto fresh = std::make_unique<T>();
  if (T* none = nullptr; current.compare_exchange_strong(none, fresh.get()))
    std::ignore = fresh.release();
  return *current;
}

}  // namespace nccl_gate
