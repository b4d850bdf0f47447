// The settings that NCCL fixes at init, and that a profile may hold.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "absl/status/status.h"

namespace nccl_gate::tuner {

// Each of these three has to be the same on all ranks of a communicator, on whatever host, so it
// is given to one communicator at a time.
inline constexpr const char* kLeastChannels = "NCCL_MIN_NCHANNELS";
inline constexpr const char* kBufferSize = "NCCL_BUFFSIZE";
inline constexpr const char* kThreads = "NCCL_NTHREADS";
// NCCL reads these two once in a process. They concern only the links within a host.
inline constexpr const char* kShmSide = "NCCL_SHM_LOCALITY";
inline constexpr const char* kP2pLevel = "NCCL_P2P_LEVEL";
inline bool IsProcessWide(std::string_view name) { return name == kShmSide || name == kP2pLevel; }

using InitSettings = std::map<std::string, std::string, std::less<>>;

absl::Status ValidateSetting(std::string_view name, std::string_view value);

InitSettings ForOneCommunicator(InitSettings settings);
InitSettings ForTheProcess(InitSettings settings);

// Zero when it is not set.
int NumberOf(const InitSettings& settings, std::string_view name);

// "NAME=VALUE NAME=VALUE".
std::string Describe(const InitSettings& settings);

}  // namespace nccl_gate::tuner
