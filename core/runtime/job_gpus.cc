#include "core/runtime/job_gpus.h"

#include "core/nccl/driver.h"
#include "core/policy/host_rules.h"

namespace nccl_gate {

bool JobGpus::DependOnPeers() const { return DependsOnPeers(first_->machine, scope_); }

const SharedFacts* JobGpus::Find(std::span<const std::string> uuids) const {
  for (const SharedFacts& facts : later_) {
    if (!uuids.empty() && FindGpus(facts.machine, uuids)) return &facts;
  }
  return FindGpus(first_->machine, uuids) ? first_ : nullptr;
}

const SharedFacts* JobGpus::Try(const std::vector<std::string>& uuids) {
  if (uuids.empty() || first_->machine.probed_in_process || !tried_.insert(uuids).second)
    return nullptr;
  ProbeView view = ViewOfGpus(first_->view.scope, uuids);
  if (const SharedFacts* known = Find(uuids)) {
    view = known->view;
    view.scope.own_gpus |= FindGpus(known->machine, uuids).value_or(0);
    if (Untried(uuids).empty() || !view.scope.OwnsMoreThan(known->view.scope, known->machine))
      return nullptr;
  }
  SharedFacts facts = ObtainSharedFacts(view);
  // A device cgroup hides the other ranks' GPUs from the helper too.
  if (!FindGpus(facts.machine, uuids)) return nullptr;
  // NCCL asks NVML about the GPUs that this process hides, not those that the helper did.
  facts.machine.nvml = first_->machine.nvml;
  facts.machine.hidden_nvml = first_->machine.hidden_nvml;
  return &later_.emplace_front(std::move(facts));
}

std::string JobGpus::UuidOf(int device) const {
  const std::vector<Gpu>& gpus = first_->machine.gpus;
  if (gpus.empty()) return "";
  // The facts also know it for a program that has yet to start CUDA.
  if (OwnView({}).visible_devices == first_->view.visible_devices)
    return device >= 0 && device < std::ssize(gpus) ? gpus[device].uuid : "";
  const absl::StatusOr<Driver> driver = Driver::Load();
  return driver.ok() ? driver->UuidOf(device) : "";
}

Machine JobGpus::LookAtHost() const {
  // Starting the driver on a GPU that has failed may hang.
  if (!first_->machine.hidden_nvml.works()) return first_->machine;
  ProbeView view{first_->view.scope};
  view.scope.unused_gpus = kEveryGpu;
  return ObtainSharedFacts(view).machine;
}

std::vector<Unchecked> JobGpus::Untried(std::span<const std::string> uuids) const {
  ProbeScope scope = scope_;
  const SharedFacts* known = Find(uuids);
  const Machine& machine = known == nullptr ? first_->machine : known->machine;
  if (known != nullptr && !uuids.empty()) scope.unused_gpus = ~FindGpus(machine, uuids).value_or(0);
  std::vector<Unchecked> untried = ListUntried(machine, scope);
  if (known == nullptr && machine.driver.works() && scope.farthest_p2p) {
    untried.insert(untried.begin(), {"P2P to the other ranks of this host",
                                     "their GPUs are hidden from this process"});
  }
  if (known != nullptr && !uuids.empty() &&
      (known->view.scope.unused_gpus & ~scope.unused_gpus) != 0)
    untried.insert(untried.begin(),
                   {"P2P and IPC on some GPUs", "the first communicator did not use them"});
  return untried;
}

}  // namespace nccl_gate
