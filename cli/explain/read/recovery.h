// Whether a job got over what a line warns of.
#pragma once

#include "cli/explain/read/digest_writer.h"

namespace nccl_gate {

inline constexpr const char* kWentOn = "the job went on after it";

// The next few lines show steps of the job before any error.
bool ShowsProgress(const LogPlace& place);

// Likewise, and the line is no exception.
bool IsFollowedByProgress(const LogPlace& place);

// The line is no exception, and says that the program tries again or does without.
bool AnnouncesRetry(const LogPlace& place);

// For these, which read far more than other readers do.
inline Allowance RecoveryAllowance() { return {10'000, 128 << 10}; }

}  // namespace nccl_gate
