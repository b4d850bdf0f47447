// The host all-reduce's search against a simulated machine, whose times are known.

#include <gmock/gmock.h>

#include "cli/tune/procedure.h"
#include "core/base/text.h"

namespace nccl_gate::tune {
namespace {

using tuner::HostForm;

// Node 1 is the GPUs' own. The copy engines are the faster mover, but take longer to start.
class TwoSockets : public Measurer {
 public:
  explicit TwoSockets(tuner::Profile profile) : profile_(std::move(profile)) {}
  tuner::Fingerprint fingerprint() const override { return {}; }

  absl::StatusOr<Measurement> Measure(const Batch& batch) override {
    const double mib = static_cast<double>(batch.bytes) / kMiB;
    const bool codes = batch.usage.type == ElementType::kBfloat16;
    const tuner::HostRange* range = tuner::FindRange(profile_.host_all_reduce, batch.bytes, codes);
    if (range == nullptr) return Measurement{100 * mib};
    const double raw = range->shape.is_copied()      ? 200 + 40 * mib
                       : range->shape.is_pipelined() ? 80 * mib
                                                     : 70 * mib;
    return Measurement{raw * (codes && range->shape.is_coded() ? 0.8 : 1) *
                       (profile_.host_numa_node == 1 ? 1 : 2)};
  }

 private:
  const tuner::Profile profile_;
};

tuner::Profile TuneWithNodes(const std::vector<int>& nodes, uint64_t max_bytes = 32 * kMiB) {
  Tuning tuning;
  tuning.profile.measured_under = {.ranks = 2};
  AddHostAllReduce(
      tuning, {{Collective::kAllReduce}, kMiB, max_bytes, 3, {Usage(), {ElementType::kHalf}}},
      nodes, {},
      [](const Setup& setup) { return std::make_unique<TwoSockets>(setup.profile.value()); },
      [](double, std::string_view) {});
  return tuning.profile;
}

TEST(HostSearch, ChoosesTheNodeAndAMoverForEachSize) {
  const tuner::Profile profile = TuneWithNodes({0, 1, 2});
  EXPECT_EQ(profile.host_numa_node, 1);
  const auto form_at = [&](uint64_t bytes, bool is_bfloat16) {
    const tuner::HostRange* range = tuner::FindRange(profile.host_all_reduce, bytes, is_bfloat16);
    return range == nullptr ? std::nullopt : std::optional(range->shape.form);
  };
  EXPECT_EQ(form_at(16 * kMiB, true), HostForm::kCodedCopied);
  EXPECT_EQ(form_at(16 * kMiB, false), HostForm::kCodedCopied);
  // That fp16 would lose here does not cost bf16 its gain.
  EXPECT_EQ(form_at(2 * kMiB, true), HostForm::kCoded);
  EXPECT_EQ(form_at(2 * kMiB, false), HostForm::kOneShot);
}

TEST(HostSearch, NamesNoNodeWithoutAChoiceOrWithoutAGain) {
  EXPECT_EQ(TuneWithNodes({1}).host_numa_node, tuner::kAny);
  EXPECT_EQ(TuneWithNodes({0, 2}, 4 * kMiB).host_numa_node, tuner::kAny);
}

}  // namespace
}  // namespace nccl_gate::tune
