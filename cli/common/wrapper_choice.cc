#include "cli/common/wrapper_choice.h"

#include "core/base/install_tree.h"
#include "core/policy/profile_rules.h"

namespace nccl_gate::cli {
namespace {

Wrapper WrapperNamed(const std::string& stem) {
  return {InstalledPath("lib/" + stem + ".so"), InstalledPath("lib/" + stem + "-preload.so")};
}

}  // namespace

Wrapper PlainWrapper() { return WrapperNamed("libnccl-gate"); }
Wrapper WrapperWithHostAllReduce() { return WrapperNamed("libnccl-gate-allreduce"); }

Wrapper WrapperForJobs() {
  const bool is_needed = tuner::MayUseHostAllReduce() && AsksForHostAllReduce(ReadProfiles());
  return is_needed ? WrapperWithHostAllReduce() : PlainWrapper();
}

}  // namespace nccl_gate::cli
