#pragma once

#include <string>

#include "cli/tune/host_search.h"
#include "cli/tune/settings_search.h"

namespace nccl_gate::tune {

// "2 ranks on NVIDIA H100, NCCL 2.30.7".
std::string Headline(const tuner::Fingerprint& fingerprint);

// A line for each point, and the geometric mean of each collective's speedups.
std::string FormatTable(const SweepResult& result);

// A line for each setting that was tried or left alone.
std::string FormatAttempts(const std::vector<Attempt>& attempts);

// A line for each size, and one on the long check.
std::string FormatHostSearch(const HostSearch& search);

// What the profile turns on and what that costs, or nothing.
std::string FormatSettings(const tuner::Profile& profile);

// The variables with which a job follows the profile at `path`.
std::string VariablesFor(const tuner::Fingerprint& fingerprint, std::string_view path);

// What a profile is tied to, and a line for each rule.
std::string FormatProfile(const tuner::Profile& profile);

}  // namespace nccl_gate::tune
