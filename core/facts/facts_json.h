#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/base/text.h"
#include "core/facts/facts.h"

namespace nccl_gate {

// A host with 64 GPUs needs about a tenth of this.
inline constexpr size_t kFactsSizeLimit = 4 * kMiB;

// Only the internal one identifies the GPUs.
enum class JsonStyle { kCompact, kIndented, kInternal };

std::string FactsToJson(const Facts& facts, JsonStyle style);

// Absent members take their defaults, and unknown ones are ignored. An error names the member.
absl::StatusOr<Facts> FactsFromJson(std::string_view text);

// Between the gate's own processes and files.
std::string MachineToText(const Machine& machine);
std::optional<Machine> MachineFromText(std::string_view text);

}  // namespace nccl_gate
