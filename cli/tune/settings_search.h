// The search for the settings that NCCL fixes at init. Each candidate needs a process of its own.
#pragma once

#include <string>
#include <vector>

#include "cli/tune/sweep.h"

namespace nccl_gate::tune {

struct Knob {
  std::string name;
  std::vector<std::string> values;
};

// How one candidate did against the best settings before it.
struct Attempt {
  std::string setting;  // "NAME=VALUE".
  std::string outcome;
  bool is_kept = false;
};

struct SearchResult {
  tuner::Fingerprint fingerprint;  // With none of the settings.
  Setup setup;
  int own_channels = 0;  // NCCL's count under those settings, bar the one for channels.
  std::vector<Attempt> attempts;
};

// Goes through the knobs in turn. A value is kept if, with the best choice for each size, it wins
// in two fresh processes, and if no call without a rule is slower than with NCCL's own settings.
absl::StatusOr<SearchResult> SearchSettings(const std::vector<Knob>& knobs,
                                            const SweepOptions& options,
                                            const StartWithSetup& start,
                                            const ProgressCallback& progress);

// The search also times this size, however small the sweep's are.
inline constexpr uint64_t kLargestGuardedSize = uint64_t{64} << 20;

}  // namespace nccl_gate::tune
