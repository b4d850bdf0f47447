#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <span>
#include <vector>

#include "plugin/tuner/rule.h"

namespace nccl_gate::tuner {

// Finds the rules for a size without a lock or an allocation, in a few steps however many there
// are. The sizes are cut into segments within which the same rules apply.
class RuleIndex {
 public:
  // A rule without the conditions that are already decided.
  struct Candidate {
    Choice choice;
    int8_t registered;
    int pipelined_ops;
  };

  RuleIndex() : RuleIndex({}, 0, 0) {}
  // Takes those of at most kMaxRules rules that apply to a communicator of this shape.
  RuleIndex(std::span<const Rule> rules, int ranks, int nodes);

  size_t rule_count() const { return rule_count_; }

  // In the order of the rules.
  std::span<const Candidate> Find(Collective collective, uint64_t bytes) const {
    const Directory& directory = directories_[static_cast<size_t>(collective)];
    const Segment* segment = &segments_[directory.first_segments[Bucket(bytes)]];
    // A binary search of the same length for all sizes, so that no branch is mispredicted.
    for (size_t step = directory.first_step; step > 0; step /= 2) {
      segment += step * static_cast<size_t>(segment[step - 1].last_byte < bytes);
    }
    return {candidates_.data() + segment->first_candidate, segment->candidate_count};
  }

 private:
  struct Segment {
    uint64_t last_byte;
    uint32_t first_candidate;
    uint32_t candidate_count;
  };

  // A size's bucket is its exponent as a floating-point number, and this many bits of fraction.
  static constexpr int kFractionBits = 6;
  static constexpr int kLargestExponent = 40;
  static constexpr size_t kBucketCount = (kLargestExponent << kFractionBits) + 1;

  static size_t Bucket(uint64_t bytes) {
    const auto size = static_cast<int64_t>(std::min(bytes | 1, uint64_t{1} << kLargestExponent));
    return (std::bit_cast<uint64_t>(static_cast<double>(size)) - std::bit_cast<uint64_t>(1.0)) >>
           (std::numeric_limits<double>::digits - 1 - kFractionBits);
  }

  // One collective's segments. A size's is among the 2 * first_step from its bucket's first.
  struct Directory {
    size_t first_step = 0;
    std::array<uint16_t, kBucketCount> first_segments;
  };
  // Two for each rule, and less than as many again for padding.
  static_assert(4 * kMaxRules + 2 * size_t{kCollectiveCount} <= UINT16_MAX);

  void AddSegments(std::span<const Rule> rules);
  void AddCandidates(std::span<const Rule> rules, uint64_t bytes);
  Directory MakeDirectory(size_t first_segment) const;

  size_t rule_count_ = 0;
  std::vector<Segment> segments_;
  std::vector<Candidate> candidates_;
  std::array<Directory, kCollectiveCount> directories_;
};

}  // namespace nccl_gate::tuner
