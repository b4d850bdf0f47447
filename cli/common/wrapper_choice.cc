#include "cli/common/wrapper_choice.h"

#include "core/base/install_tree.h"
#include "core/probe/shared_facts.h"
#include "core/profile/profile.h"

namespace nccl_gate::cli {
namespace {

Wrapper WrapperNamed(const std::string& stem) {
  return {InstalledPath("lib/" + stem + ".so"), InstalledPath("lib/" + stem + "-preload.so")};
}

}  // namespace

Wrapper PlainWrapper() { return WrapperNamed("libnccl-gate"); }
Wrapper WrapperWithHostAllReduce() { return WrapperNamed("libnccl-gate-allreduce"); }

Wrapper WrapperForJobs() {
  if (!tuner::MayUseHostAllReduce()) return PlainWrapper();
  for (const SharedProfile& file : ReadProfiles()) {
    const absl::StatusOr<tuner::Profile> profile = tuner::ParseProfile(file.contents);
    if (profile.ok() && !profile->host_all_reduce.empty()) return WrapperWithHostAllReduce();
  }
  return PlainWrapper();
}

}  // namespace nccl_gate::cli
