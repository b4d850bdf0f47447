// Which communicator a thread works for. NCCL reads settings and makes segments on threads of its
// own, and says for which communicator in neither case.
#pragma once

#include <functional>

#include "core/comm/communicator.h"
#include "core/elf/module.h"

namespace nccl_gate {

// From now on, a thread that this NCCL starts works for what its creator works for.
absl::Status FollowThreadsOf(const Module& nccl);

// While it lives, this thread works for these communicators. `on_finish` runs once it has gone and
// the threads that NCCL started directly from this one have ended.
class WorkScope {
 public:
  WorkScope(Communicators communicators, std::function<void()> on_finish);
  WorkScope(WorkScope&&) = delete;
  ~WorkScope();

  struct Work {
    std::shared_ptr<const Communicators> communicators;
    std::shared_ptr<void> finish;
    bool is_nccls_thread = false;
  };

 private:
  Work work_;
};

// Empty if that is not known. There are several in a group, and in ncclCommInitAll. Takes no lock.
std::span<const std::shared_ptr<Communicator>> CommunicatorsOfThisThread();
// As opposed to the program's.
bool IsNcclsThread();

}  // namespace nccl_gate
