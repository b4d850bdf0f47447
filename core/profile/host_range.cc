#include "core/profile/host_range.h"

#include <algorithm>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "core/base/text.h"
#include "core/settings/variables.h"

namespace nccl_gate::tuner {

absl::Status Validate(const HostRange& range) {
  const uint64_t most = range.shape.is_pipelined() ? kMostPipelinedBytes : kMostHostBytes;
  if (range.max_bytes == 0 || range.max_bytes > most)
    return absl::InvalidArgumentError(absl::StrCat("\"max_bytes\" must be from 1 to ", most));
  if (range.min_bytes > range.max_bytes)
    return absl::InvalidArgumentError("\"min_bytes\" is above \"max_bytes\"");
  if (range.shape.blocks < 1 || range.shape.blocks > kMostHostBlocks)
    return absl::InvalidArgumentError(
        absl::StrCat("\"blocks\" must be from 1 to ", kMostHostBlocks));
  return absl::OkStatus();
}

const HostRange* FindRange(std::span<const HostRange> ranges, uint64_t bytes, bool is_bfloat16) {
  const HostRange* coded = nullptr;
  for (const HostRange& range : ranges) {
    if (bytes < range.min_bytes || bytes > range.max_bytes) continue;
    if (is_bfloat16 || !range.shape.is_coded()) return &range;
    if (coded == nullptr) coded = &range;
  }
  return coded;
}

uint64_t LargestWholeSize(std::span<const HostRange> ranges) {
  uint64_t largest = 0;
  for (const HostRange& range : ranges) {
    if (!range.shape.is_pipelined()) largest = std::max(largest, range.max_bytes);
  }
  return largest;
}

bool AnyIsPipelined(std::span<const HostRange> ranges) {
  return std::ranges::any_of(ranges, &HostShape::is_pipelined, &HostRange::shape);
}

bool AnyIsCopied(std::span<const HostRange> ranges) {
  return std::ranges::any_of(ranges, &HostShape::is_copied, &HostRange::shape);
}

std::string Describe(HostShape shape) {
  return absl::StrCat(kHostFormNames[static_cast<int>(shape.form)], ", ", shape.blocks,
                      shape.blocks == 1 ? " block" : " blocks");
}

std::string DescribeSizes(std::span<const HostRange> ranges) {
  std::vector<HostRange> sorted(ranges.begin(), ranges.end());
  std::ranges::sort(sorted, {}, &HostRange::min_bytes);
  std::string text;
  for (size_t i = 0; i < sorted.size();) {
    const uint64_t from = sorted[i].min_bytes;
    uint64_t to = from;
    for (; i < sorted.size() && sorted[i].min_bytes <= to + 1; ++i)
      to = std::max(to, sorted[i].max_bytes);
    absl::StrAppend(&text, text.empty() ? "" : " and ", FormatBytes(from),
                    from == to ? "" : " to " + FormatBytes(to));
  }
  return text;
}

bool MayUseHostAllReduce() {
  const std::string value = absl::AsciiStrToLower(Variable("NCCL_GATE_HOST_ALL_REDUCE"));
  bool is_on = false;
  // Whoever sets it to a word of their own, such as "off", wants it off.
  return value.empty() || value == "on" || (absl::SimpleAtob(value, &is_on) && is_on);
}

}  // namespace nccl_gate::tuner
