#include "plugin/tuner/rule_index.h"

#include <set>

namespace nccl_gate::tuner {

RuleIndex::RuleIndex(std::span<const Rule> rules, int ranks, int nodes) {
  for (int collective = 0; collective < kCollectiveCount; ++collective) {
    std::vector<Rule> applying;
    std::copy_if(rules.begin(), rules.end(), std::back_inserter(applying), [&](const Rule& rule) {
      return static_cast<int>(rule.collective) == collective &&
             (rule.ranks == kAny || rule.ranks == ranks) &&
             (rule.nodes == kAny || rule.nodes == nodes);
    });
    rule_count_ += applying.size();

    const size_t first_segment = segments_.size();
    AddSegments(applying);
    directories_[collective] = MakeDirectory(first_segment);
    // The search looks past the last segment, and must find nothing smaller there.
    segments_.resize(segments_.size() + directories_[collective].first_step, {kNoSizeLimit, 0, 0});
  }
}

void RuleIndex::AddSegments(std::span<const Rule> rules) {
  std::set<uint64_t> last_bytes = {kNoSizeLimit};
  for (const Rule& rule : rules) {
    if (rule.min_bytes > 0) last_bytes.insert(rule.min_bytes - 1);
    last_bytes.insert(rule.max_bytes);
  }
  for (const uint64_t last_byte : last_bytes) {
    const auto first = static_cast<uint32_t>(candidates_.size());
    AddCandidates(rules, last_byte);
    segments_.push_back({last_byte, first, static_cast<uint32_t>(candidates_.size()) - first});
  }
}

// Halves the buckets until one comparison finds the segment, or they outgrow a cache.
RuleIndex::Directory RuleIndex::MakeDirectory(size_t first_segment) const {
  constexpr int kOneBucketEachOctave = std::numeric_limits<double>::digits - 1;
  constexpr size_t kEnoughBuckets = 16384;
  Directory directory = MakeDirectory(first_segment, kOneBucketEachOctave);
  while (directory.first_step > 1 && directory.last_bucket < kEnoughBuckets &&
         directory.shift > 32) {
    directory = MakeDirectory(first_segment, directory.shift - 1);
  }
  return directory;
}

RuleIndex::Directory RuleIndex::MakeDirectory(size_t first_segment, int shift) const {
  const size_t last_segment = segments_.size() - 1;
  const uint64_t last_boundary =
      last_segment == first_segment ? 0 : segments_[last_segment - 1].last_byte;
  Directory directory = {.shift = shift, .last_bucket = Scale(last_boundary) >> shift};
  size_t segment = first_segment;
  size_t most_in_a_bucket = 1;
  for (size_t bucket = 0; bucket <= directory.last_bucket; ++bucket) {
    const size_t first = segment;
    directory.first_segments.push_back(static_cast<uint16_t>(first));
    while (segment < last_segment && directory.Bucket(segments_[segment].last_byte) == bucket) {
      ++segment;
    }
    most_in_a_bucket = std::max(most_in_a_bucket, segment - first + 1);
  }
  directory.first_step = std::bit_ceil(most_in_a_bucket) / 2;
  return directory;
}

void RuleIndex::AddCandidates(std::span<const Rule> rules, uint64_t bytes) {
  // A rule can never win after an unconditional one for the same pair: where NCCL has ruled out
  // that one, it has ruled out both.
  PairSet settled = 0;
  for (const Rule& rule : rules) {
    if (bytes < rule.min_bytes || bytes > rule.max_bytes) continue;
    if ((settled & PairBit(rule.choice)) != 0) continue;
    if (rule.registered == kAny && rule.pipelined_ops == kAny) settled |= PairBit(rule.choice);
    Choice choice = rule.choice;
    if (!TakesChannelCount(choice.algorithm)) choice.channels = 0;
    candidates_.push_back({choice, static_cast<int8_t>(rule.registered), rule.pipelined_ops});
  }
}

}  // namespace nccl_gate::tuner
