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
    const Segment* segment = &segments_[directory.first_segments[directory.Bucket(bytes)]];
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

  // Grows with the size, and like a floating-point number has as many values in each octave.
  static uint64_t Scale(uint64_t bytes) {
    constexpr uint64_t kLargest = uint64_t{1} << 40;
    const auto size = static_cast<double>(static_cast<int64_t>(std::min(bytes | 1, kLargest)));
    return std::bit_cast<uint64_t>(size) - std::bit_cast<uint64_t>(1.0);
  }

  // One collective's buckets. A size's segment is the first of its bucket, or soon after.
  struct Directory {
    size_t Bucket(uint64_t bytes) const { return std::min(Scale(bytes) >> shift, last_bucket); }

    int shift;
    uint64_t last_bucket;
    size_t first_step;  // Of the search within a bucket.
    std::vector<uint16_t> first_segments;
  };
  // Two for each rule, and less than as many again for padding.
  static_assert(4 * kMaxRules + 2 * size_t{kCollectiveCount} <= UINT16_MAX);

  void AddSegments(std::span<const Rule> rules);
  void AddCandidates(std::span<const Rule> rules, uint64_t bytes);
  Directory MakeDirectory(size_t first_segment) const;
  Directory MakeDirectory(size_t first_segment, int shift) const;

  size_t rule_count_ = 0;
  std::vector<Segment> segments_;
  std::vector<Candidate> candidates_;
  std::array<Directory, kCollectiveCount> directories_;
};

}  // namespace nccl_gate::tuner
