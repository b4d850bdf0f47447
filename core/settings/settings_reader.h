#pragma once

#include <string>

#include "core/settings/user_settings.h"

namespace nccl_gate {

// Reads the environment and the nccl.conf files as that NCCL does. Version 0 means the newest.
UserSettings ReadUserSettings(int nccl_version, const std::string& system_file = "/etc/nccl.conf");

// The settings that NCCL has read by now, and keeps for the life of the process.
enum class Cached { kNothing, kCuMem, kAll };

// Takes over the changes to the environment that NCCL's next init will see.
void RefreshSettings(UserSettings& settings, Cached cached);

}  // namespace nccl_gate
