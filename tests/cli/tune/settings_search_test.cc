// The search for settings against a simulated machine, whose times are known.

#include <gmock/gmock.h>

#include "cli/tune/procedure.h"
#include "core/base/text.h"
#include "core/profile/profile_json.h"

namespace nccl_gate::tune {
namespace {

using testing::ElementsAre;
using testing::Field;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Pair;
using tuner::kLeastChannels;

class SettingsSearchTest : public testing::Test {
 protected:
  // One call, as the simulated NCCL sees it.
  struct Call {
    const tune::Setup& setup;
    const Batch& batch;
    int channels_made;
    int channels_used;
    int process;
  };
  using Model = std::function<absl::StatusOr<Measurement>(const Call&)>;

  static constexpr int kOwnChannels = 2;
  static constexpr Choice kOnlyPair = {tuner::Algorithm::kRing, tuner::Protocol::kSimple};

  class Process : public Measurer {
   public:
    Process(tune::Setup setup, const Model& model) : setup_(std::move(setup)), model_(model) {
      if (setup_.profile) setup_.settings = setup_.profile->settings;
    }
    tuner::Fingerprint fingerprint() const override {
      return {
          .nccl = "2.30.7", .ranks = 2, .nodes = 1, .gpus = "A", .host = tuner::HostFingerprint()};
    }
    Transport transport() const override {
      return {std::max(kOwnChannels, tuner::NumberOf(setup_.settings, kLeastChannels)), false};
    }
    tune::Setup setup() const override { return setup_; }

    absl::StatusOr<Measurement> Measure(const Batch& batch) override {
      const int made = transport().channels;
      const int asked = batch.strategy.choice.channels;
      int used = batch.strategy.kind == Strategy::kUntuned ? kOwnChannels : made;
      if (batch.strategy.kind == Strategy::kFixed && asked > 0) used = std::min(asked, made);
      absl::StatusOr<Measurement> result = model_({setup_, batch, made, used, number_});
      if (!result.ok()) return result;
      result->correct = result->correct || !batch.check;
      result->offered = result->taken = PairBit(kOnlyPair);
      return result;
    }

   private:
    static inline int started = 0;
    const int number_ = started++;
    tune::Setup setup_;
    const Model& model_;
  };

  static Tuning Tune(const Model& model, const Knob& knob = {kLeastChannels, {"4", "8", "16"}}) {
    return MakeProfile(
               {knob}, {{Collective::kAllReduce}, 256 * kKiB, kMiB}, /*buffer_bytes=*/0,
               [&](const tune::Setup& setup) { return std::make_unique<Process>(setup, model); },
               [](double, std::string_view) {})
        .value();
  }

  // The link is full at eight channels.
  static Measurement UpToEight(const Call& call) {
    return {800.0 / std::min(call.channels_used, 8)};
  }

  static auto Outcome(const char* words) { return Field(&Attempt::outcome, HasSubstr(words)); }
};

TEST_F(SettingsSearchTest, KeepsTheFewestChannelsThatFillTheLinkAndStatesTheirMemory) {
  const Tuning tuning = Tune(UpToEight);
  EXPECT_THAT(tuning.profile.settings, ElementsAre(Pair(kLeastChannels, "8")));
  EXPECT_EQ(tuning.profile.usual_channels, kOwnChannels);
  EXPECT_EQ(tuning.profile.memory_bytes, 6 * (4 * kMiB + 5312 * kKiB));
  EXPECT_THAT(tuning.attempts, ElementsAre(Outcome("2.00"), Outcome("2.00"), Outcome("1.00")));
  EXPECT_EQ(tuning.profile.rules.size(), 1);
  for (const Point& point : tuning.sweep.points) EXPECT_EQ(point.Speedup(), 4);
}

TEST_F(SettingsSearchTest, AProcessThatHappensToBeSlowDoesNotHideWhatItsChannelsGain) {
  const Tuning tuning = Tune([](const Call& call) {
    const bool gains = call.channels_used >= 8 && call.batch.bytes == 512 * kKiB;
    const double luck = call.channels_made == 8 ? 1.025 : 1;
    return Measurement{luck * (gains ? 0.94 : 1) * 800 / std::min(call.channels_used, 4)};
  });
  EXPECT_THAT(tuning.profile.settings, ElementsAre(Pair(kLeastChannels, "8")));
}

TEST_F(SettingsSearchTest, ALossThatFreshProcessesDoNotRepeatCostsNoSetting) {
  for (const bool in_the_proof : {false, true}) {
    int unlucky = -1;
    const Tuning tuning = Tune([&](const Call& call) {
      const bool is_suspect = in_the_proof ? call.setup.profile.has_value()
                                           : call.batch.bytes == kKiB && call.channels_made == 4;
      if (is_suspect && unlucky < 0) unlucky = call.process;
      return is_suspect && call.process == unlucky ? Measurement{500} : UpToEight(call);
    });
    EXPECT_GE(unlucky, 0);
    EXPECT_TRUE(tuning.attempts.front().is_kept);
    EXPECT_THAT(tuning.profile.settings, ElementsAre(Pair(kLeastChannels, "8")));
  }
}

TEST_F(SettingsSearchTest, ASlowFirstProcessMakesNoSettingLookGood) {
  int first = -1;
  const Tuning tuning = Tune(
      [&](const Call& call) {
        if (first < 0) first = call.process;
        return Measurement{call.process == first ? 105.0 : 100.0};
      },
      {tuner::kBufferSize, {"1048576"}});
  EXPECT_THAT(tuning.profile.settings, IsEmpty());
  EXPECT_THAT(tuning.attempts, ElementsAre(Outcome("a gain did not repeat")));
}

TEST(SweepSizes, TheFirstCollectiveGetsHalfStepsWhoseRangesTouch) {
  std::vector<std::array<uint64_t, 3>> points;
  for (const Point& point :
       MakePoints({.collectives = {Collective::kAllReduce, Collective::kReduce},
       .min_bytes = 8,
       .max_bytes = 40,
       .has_half_steps = true}))
    points.push_back({point.low_edge, point.bytes, point.high_edge});
  const decltype(points) expected = {{8, 8, 12},   {12, 16, 20}, {20, 24, 28},
                                     {28, 32, 36}, {36, 40, 40}, {8, 8, 12},
                                     {12, 16, 24}, {24, 32, 36}, {36, 40, 40}};
  EXPECT_EQ(points, expected);
}

TEST_F(SettingsSearchTest, SetsNothingWithoutAGain) {
  const Tuning tuning = Tune([](const Call&) { return Measurement{100}; });
  EXPECT_THAT(tuning.profile.settings, IsEmpty());
  EXPECT_THAT(tuning.profile.rules, IsEmpty());
}

TEST_F(SettingsSearchTest, LeavesOutASettingThatIsWrongOrHangs) {
  for (const absl::StatusOr<Measurement>& failure : std::vector<absl::StatusOr<Measurement>>{
           Measurement{1, /*correct=*/false}, absl::DeadlineExceededError("no answer")}) {
    const Tuning tuning = Tune([&](const Call& call) -> absl::StatusOr<Measurement> {
      return call.channels_made == 8 ? failure : UpToEight(call);
    });
    EXPECT_THAT(tuning.profile.settings, ElementsAre(Pair(kLeastChannels, "4")));
    EXPECT_THAT(tuning.attempts.at(1), Outcome("failed: "));
  }
}

TEST_F(SettingsSearchTest, LeavesOutASettingThatSlowsACallOutsideTheSweep) {
  const Tuning tuning = Tune(
      [](const Call& call) {
        if (call.setup.settings.empty()) return Measurement{100};
        return Measurement{call.batch.collective == Collective::kBroadcast ? 120.0 : 50.0};
      },
      {tuner::kBufferSize, {"1048576"}});
  EXPECT_THAT(tuning.profile.settings, IsEmpty());
  EXPECT_THAT(tuning.attempts, ElementsAre(Outcome("for broadcast 1 KiB without a rule")));
}

TEST_F(SettingsSearchTest, GivesUpTheSettingsIfTheFinishedProfileLoses) {
  const Tuning tuning = Tune(
      [](const Call& call) { return !call.setup.profile ? UpToEight(call) : Measurement{500}; });
  EXPECT_THAT(tuning.profile.settings, IsEmpty());
  EXPECT_THAT(tuning.why_no_settings, HasSubstr("ran at 0.80 of the speed of NCCL alone"));
}

TEST_F(SettingsSearchTest, TriesNoSideOfTheBuffersWithoutSharedMemory) {
  EXPECT_THAT(Tune(UpToEight, {tuner::kShmSide, {"1"}}).attempts, IsEmpty());
}

}  // namespace
}  // namespace nccl_gate::tune
