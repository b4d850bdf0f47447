#include "core/comm/registry.h"

#include <algorithm>
#include <unordered_map>

#include "core/base/per_process.h"

namespace nccl_gate::registry {
namespace {

struct Registry {
  std::mutex mutex;
  std::unordered_map<ncclComm_t, std::shared_ptr<Communicator>> bound;
  Communicators unbound;
};

// NCCL's thread sets it for a non-blocking split.
ncclComm_t HandleAt(ncclComm_t* destination) {
  return destination == nullptr ? nullptr : __atomic_load_n(destination, __ATOMIC_ACQUIRE);
}

}  // namespace

void Add(const std::shared_ptr<Communicator>& record, ncclComm_t* destination) {
  Registry& all = PerProcess<Registry>();
  const std::lock_guard lock(all.mutex);
  record->destination = destination;
  all.unbound.push_back(record);
}

bool Bind(Communicator& record, bool may_come_later) {
  // One that had the same address, and whose end the gate did not see, goes outside the lock.
  std::shared_ptr<Communicator> stale;
  Registry& all = PerProcess<Registry>();
  const std::lock_guard lock(all.mutex);
  const auto found = std::ranges::find(all.unbound, &record, &std::shared_ptr<Communicator>::get);
  if (found == all.unbound.end()) return record.handle != nullptr;
  record.handle = HandleAt(record.destination);
  if (record.handle != nullptr) stale = std::exchange(all.bound[record.handle], *found);
  if (record.handle != nullptr || !may_come_later) all.unbound.erase(found);
  return record.handle != nullptr;
}

void Remove(Communicator& record) {
  Registry& all = PerProcess<Registry>();
  const std::lock_guard lock(all.mutex);
  std::erase_if(all.unbound, [&](const auto& entry) { return entry.get() == &record; });
  // NCCL may have given its address to a new one already.
  const auto found = all.bound.find(record.handle);
  if (found != all.bound.end() && found->second.get() == &record) all.bound.erase(found);
}

std::shared_ptr<Communicator> Find(ncclComm_t handle) {
  if (handle == nullptr) return nullptr;
  Registry& all = PerProcess<Registry>();
  const std::lock_guard lock(all.mutex);
  if (const auto found = all.bound.find(handle); found != all.bound.end()) return found->second;
  // The program may see a non-blocking split's handle before the gate does.
  const auto early = std::ranges::find_if(all.unbound, [&](const auto& record) {
    return record->awaits_poll && HandleAt(record->destination) == handle;
  });
  return early == all.unbound.end() ? nullptr : *early;
}

Communicators All() {
  Registry& all = PerProcess<Registry>();
  const std::lock_guard lock(all.mutex);
  Communicators records = all.unbound;
  for (const auto& [handle, record] : all.bound) records.push_back(record);
  return records;
}

}  // namespace nccl_gate::registry
