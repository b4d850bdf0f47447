#pragma once

#include <string>

#include "cli/tune/sweep.h"

namespace nccl_gate::tune {

// An SVG with a panel for each collective: time over size, default and tuned, on log scales.
std::string DrawChart(const SweepResult& result);

}  // namespace nccl_gate::tune
