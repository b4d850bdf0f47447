#pragma once

#include <string>
#include <vector>

#include "cli/explain/log_digest.h"

namespace nccl_gate {

// For a log that proves nothing.
struct Suspects {
  std::vector<Cause> causes;  // Up to four, the most often reported first.
  std::string command;        // The one that tells them apart.
  bool doctor_settles_all = false;
};

Suspects FindSuspects(const LogDigest& digest);

}  // namespace nccl_gate
