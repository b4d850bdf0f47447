#include "collectives/library/communicators.h"

#include <pthread.h>

#include <map>
#include <mutex>

#include "collectives/engine/waiting.h"

namespace nccl_gate::allreduce {
namespace {

// The driver tells of a graph's end a little late, and an aborted kernel needs a moment to see it.
constexpr std::chrono::milliseconds kTimeToFallIdle(100);

struct Retired {
  std::shared_ptr<Communicator> communicator;
  bool has_had_time = false;
  bool is_taken = false;  // By a thread that tries to free it.
};

struct Registry {
  std::mutex mutex;
  std::map<ncclComm_t, std::shared_ptr<Communicator>> live;
  std::multimap<ncclComm_t, Retired> retired;
};

// Never destroyed, since the driver may have gone first. A fork can use none of its parent's.
Registry* registry;

__attribute__((constructor)) void CreateRegistry() {
  alignas(Registry) static std::byte storage[sizeof(Registry)];
  registry = new (storage) Registry;
  pthread_atfork(nullptr, nullptr, [] { new (registry) Registry; });
}

}  // namespace

void Remember(ncclComm_t comm, Communicator communicator) {
  Retire(comm);
  const std::lock_guard lock(registry->mutex);
  registry->live[comm] = std::make_shared<Communicator>(std::move(communicator));
}

std::shared_ptr<Communicator> Find(ncclComm_t comm) {
  const std::lock_guard lock(registry->mutex);
  const auto found = registry->live.find(comm);
  return found == registry->live.end() ? nullptr : found->second;
}

void AbortKernels(ncclComm_t comm) {
  const std::lock_guard lock(registry->mutex);
  if (const auto live = registry->live.find(comm); live != registry->live.end()) {
    if (live->second->engine) live->second->engine->Abort();
    return;
  }
  for (auto [entry, end] = registry->retired.equal_range(comm); entry != end; ++entry)
    entry->second.communicator->engine->Abort();
}

void Retire(ncclComm_t comm) {
  const std::lock_guard lock(registry->mutex);
  auto node = registry->live.extract(comm);
  if (node && node.mapped()->engine)
    registry->retired.emplace(comm, Retired{std::move(node.mapped())});
}

void ReleaseRetired() {
  std::unique_lock lock(registry->mutex);
  for (auto entry = registry->retired.begin(); entry != registry->retired.end();) {
    Retired& retired = entry->second;
    if (std::exchange(retired.is_taken, true)) {
      ++entry;
      continue;
    }
    const bool may_wait = !std::exchange(retired.has_had_time, true);
    lock.unlock();
    // An abort can come while another thread is still in a call.
    const bool is_idle = AwaitCondition(
        [&] {
          return retired.communicator.use_count() == 1 && retired.communicator->engine->IsIdle();
        },
        may_wait ? kTimeToFallIdle : Clock::duration());
    lock.lock();
    if (!is_idle) {
      retired.is_taken = false;
      ++entry;
      continue;
    }
    {
      const auto node = registry->retired.extract(entry);
      // Freeing waits for the GPU, and others need the lock to end what runs there.
      lock.unlock();
    }
    lock.lock();
    entry = registry->retired.begin();
  }
}

}  // namespace nccl_gate::allreduce
