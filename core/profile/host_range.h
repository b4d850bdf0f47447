// The sizes of all-reduce that a profile sends through host memory, past NCCL.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>

#include "absl/status/status.h"

namespace nccl_gate::tuner {

inline constexpr int kMostHostRanks = 8;
// For the forms that hold a whole message in host memory.
inline constexpr uint64_t kMostHostBytes = uint64_t{4} << 20;
// More than any GPU holds.
inline constexpr uint64_t kMostPipelinedBytes = uint64_t{1} << 40;
// They all have to run at once, beside the program's own kernels.
inline constexpr int kMostHostBlocks = 64;
inline constexpr size_t kMostHostRanges = 64;

enum class HostForm : uint8_t {
  kOneShot,
  kTwoShot,
  kPerPeer,
  kPipelined,
  kCoded,
  kCopied,
  kCodedCopied
};
inline constexpr std::array kHostFormNames = {
    "one-shot", "two-shot", "per-peer", "pipelined", "coded", "copy-engines", "coded-copy-engines"};

struct HostShape {
  HostForm form = HostForm::kOneShot;
  int blocks = 0;

  bool is_pipelined() const { return form >= HostForm::kPipelined; }
  // By the copy engines, and not by the kernel.
  bool is_copied() const { return form >= HostForm::kCopied; }
  bool is_coded() const { return form == HostForm::kCoded || form == HostForm::kCodedCopied; }
  bool operator==(const HostShape&) const = default;
};

struct HostRange {
  uint64_t min_bytes = 0;
  uint64_t max_bytes = 0;  // Included.
  HostShape shape;

  bool operator==(const HostRange&) const = default;
};

absl::Status Validate(const HostRange& range);

// The first that holds the size, or null. A code gains nothing for other types than bf16, so those
// take a coded range only if there is no other.
const HostRange* FindRange(std::span<const HostRange> ranges, uint64_t bytes, bool is_bfloat16);
// Of the forms that are not pipelined.
uint64_t LargestWholeSize(std::span<const HostRange> ranges);
bool AnyIsPipelined(std::span<const HostRange> ranges);
bool AnyIsCopied(std::span<const HostRange> ranges);

// "one-shot, 16 blocks".
std::string Describe(HostShape shape);
// "1 KiB to 96 KiB and 1 MiB to 2 MiB". Those that touch are merged.
std::string DescribeSizes(std::span<const HostRange> ranges);

// False where the user has set NCCL_GATE_HOST_ALL_REDUCE=0.
bool MayUseHostAllReduce();

}  // namespace nccl_gate::tuner
