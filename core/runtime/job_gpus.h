#pragma once

#include <list>
#include <set>
#include <span>

#include "core/policy/plan.h"
#include "core/probe/shared_facts.h"

namespace nccl_gate {

// What a process knows of the GPUs that its job uses on this host. Its first facts leave out those
// that it cannot see, and those that another job is on. Not thread-safe.
class JobGpus {
 public:
  JobGpus() = default;
  // `first` must outlive this. `scope` is what NCCL relies on.
  JobGpus(const SharedFacts& first, ProbeScope scope) : first_(&first), scope_(std::move(scope)) {}

  bool DependOnPeers() const;

  // Makes the trials that these GPUs still lack. Null if there was nothing new to find.
  const SharedFacts* Try(const std::vector<std::string>& uuids);
  // Whether their GPUs have the numbers that they have in the first facts.
  bool HasOwnView(const SharedFacts& facts) const {
    return facts.view.visible_devices == first_->view.visible_devices;
  }

  // That of this process's GPU with that number. Empty if it is not known.
  std::string UuidOf(int device) const;

  // What every GPU of the host claims and refuses, with no context on any.
  Machine LookAtHost() const;

  // With no GPUs given, it is for all that this process sees.
  std::vector<Unchecked> Untried(std::span<const std::string> uuids) const;

 private:
  // The latest facts that have all these GPUs, or null.
  const SharedFacts* Find(std::span<const std::string> uuids) const;

  const SharedFacts* first_ = nullptr;
  ProbeScope scope_;
  std::list<SharedFacts> later_;  // The latest first. Each keeps its agreement alive.
  std::set<std::vector<std::string>> tried_;
};

}  // namespace nccl_gate
