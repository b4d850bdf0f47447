// Settings reach NCCL through its own getenv import. setenv would race with the host's threads
// and leak into its children.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "core/elf/module.h"

namespace nccl_gate {

// From now on, NCCL sees these values. Calls must not overlap.
absl::Status ServeSettings(const Module& nccl, const std::map<std::string, std::string>& settings);

// Until the next call NCCL also sees these, which must live as long as the process. Null: none.
// It takes effect only after ServeSettings.
void ServeForOneInit(const std::map<std::string, std::string, std::less<>>* settings);

// An env plugin other than the gate's answers NCCL itself, so nothing served would arrive.
// `name` is the value of NCCL_ENV_PLUGIN.
absl::Status CheckNoOtherEnvPlugin(const std::string& name);

// While one of these lives, NCCL's own threads wait before they read a setting through the gate.
// That lets a non-blocking init return before the plan is ready.
class SettingsHold {
 public:
  SettingsHold();
  SettingsHold(const SettingsHold&) = delete;
  SettingsHold& operator=(const SettingsHold&) = delete;
  ~SettingsHold();

  // For the program's threads.
  static void ExemptThisThread();
  static void ForgetAllAfterFork();
};

// The served value, or else the environment's. Takes no lock.
const char* SettingForNccl(const char* name);

bool NcclHasAskedFor(const std::string& name);

}  // namespace nccl_gate
