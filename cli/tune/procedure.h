// From the first measurement to a finished profile.
#pragma once

#include <string>
#include <vector>

#include "cli/tune/host_search.h"
#include "cli/tune/settings_search.h"

namespace nccl_gate::tune {

struct Tuning {
  tuner::Profile profile;
  SweepResult sweep;
  std::vector<Attempt> attempts;
  std::string why_no_settings;  // Where those that the search found were given up.
  // Where the host all-reduce was asked for.
  std::vector<HostSearch> host;
  std::string host_failure;
};

// Searches the settings, sweeps the sizes on top of them, and then times the profile as a job gets
// it against NCCL alone. If that fails or loses anywhere, the profile has rules only.
// `buffer_bytes` is the user's NCCL_BUFFSIZE, or zero.
absl::StatusOr<Tuning> MakeProfile(const std::vector<Knob>& knobs, const SweepOptions& options,
                                   uint64_t buffer_bytes, const StartWithSetup& start,
                                   const ProgressCallback& progress);

// Adds the sizes at which the host all-reduce beats the profile. What fails is left out.
void AddHostAllReduce(Tuning& tuning, const SweepOptions& options, std::span<const int> numa_nodes,
                      std::chrono::milliseconds check_time, const StartWithSetup& start,
                      const ProgressCallback& progress);

}  // namespace nccl_gate::tune
