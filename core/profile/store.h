// Where a job finds its profiles.
#pragma once

#include <string>
#include <vector>

#include "core/profile/fingerprint.h"

namespace nccl_gate::tuner {

// The value of NCCL_GATE_PROFILE with which a job follows no profile at all.
inline constexpr const char* kNoProfile = "none";

// The file that NCCL_GATE_PROFILE names, if any.
std::string NamedProfile();

// Empty for a user with no home.
std::string StoreDirectory();

// One name for each fingerprint, so that hosts with a common home keep their own.
std::string PathInStore(const Fingerprint& measured_under);

// The files in the store, the newest first. None when NCCL_GATE_PROFILE is set.
std::vector<std::string> InstalledProfiles();

}  // namespace nccl_gate::tuner
