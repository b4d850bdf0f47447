#pragma once

#include <optional>

#include "cli/tune/point.h"

namespace nccl_gate::tune {

// Tries the algorithms, protocols and channel counts at one point, and sets its challenger.
// Leaves out `excluded`. Among near equals it takes `favourite`, so that rules can merge.
absl::Status Screen(Measurer& measurer, PairSet excluded, std::optional<Choice> favourite,
                    Point& point);

}  // namespace nccl_gate::tune
