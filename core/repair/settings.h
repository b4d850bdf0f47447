// Settings reach NCCL through its own getenv import. setenv would race with the host's threads
// and leak into its children.
#pragma once

#include <map>
#include <string>

#include "absl/status/status.h"
#include "core/elf/module.h"

namespace nccl_gate {

// From now on, NCCL sees these values. An empty one takes an earlier one back. Calls must not
// overlap.
absl::Status ServeSettings(const Module& nccl, const std::map<std::string, std::string>& settings);

// An env plugin other than the gate's answers NCCL itself, so nothing served would arrive.
// `name` is the value of NCCL_ENV_PLUGIN.
absl::Status CheckNoOtherEnvPlugin(const std::string& name);

// While ranks vote on a profile, any other init waits before it reads one of the settings that NCCL
// keeps for the whole process. Otherwise it would fix them under the vote's feet.
class ProcessSettingsVote {
 public:
  ProcessSettingsVote();
  ProcessSettingsVote(ProcessSettingsVote&&) = delete;
  ~ProcessSettingsVote();
};

// The served value, or that of this thread's communicator's profile, or else the environment's.
// Takes no lock, except in Communicator::before_links.
const char* SettingForNccl(const char* name);

bool NcclHasAskedFor(const std::string& name);

}  // namespace nccl_gate
