#pragma once

#include <optional>
#include <string>

#include "absl/status/statusor.h"

namespace nccl_gate::cli {

// `probe` prints Facts, and `plan` reads them. Both return the exit status.
absl::StatusOr<int> Probe();
absl::StatusOr<int> PrintPlan(const std::optional<std::string>& facts_file, bool as_json);

// What the plugins ask: the plan for one program, as JSON, from the facts that its ranks will
// share.
absl::StatusOr<int> PrintProgramPlan(const std::string& request,
                                     const std::optional<std::string>& facts_file);

}  // namespace nccl_gate::cli
