// What the command line of `nccl-gate tune` asks to be measured.
#pragma once

#include <vector>

#include "cli/tune/settings_search.h"
#include "cli/tune/tune.h"
#include "core/facts/facts.h"

namespace nccl_gate::tune {

absl::StatusOr<SweepOptions> ParseSweep(const Arguments& arguments);

struct Knobs {
  std::vector<Knob> searched;
  std::vector<Attempt> left_alone;  // Each with the reason.
  uint64_t users_buffer_bytes = 0;
};

// Those that were asked for, that the user has not set, and that a job here could be given.
absl::StatusOr<Knobs> ChooseKnobs(const Arguments& arguments, const Facts& facts);

}  // namespace nccl_gate::tune
