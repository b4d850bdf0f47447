// The sweep against a simulated machine, whose times are known.

#include "cli/tune/sweep.h"

#include <gmock/gmock.h>

#include <random>

#include "cli/tune/chart.h"
#include "cli/tune/table.h"
#include "core/base/text.h"

namespace nccl_gate::tune {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using tuner::Algorithm;
using tuner::Protocol;

constexpr Choice kDefault = {Algorithm::kRing, Protocol::kLl};
constexpr Choice kSimple = {Algorithm::kRing, Protocol::kSimple};
constexpr Choice kTree = {Algorithm::kTree, Protocol::kSimple};

class SweepTest : public testing::Test {
 protected:
  using Model = std::function<absl::StatusOr<Measurement>(Choice choice, uint64_t bytes)>;

  class Machine : public Measurer {
   public:
    Machine(SweepTest& test, const Model& model) : test_(test), model_(model) {}
    tuner::Fingerprint fingerprint() const override {
      return {"2.30.7", 2, 1, "A & B", test_.plan_};
    }

    absl::StatusOr<Measurement> Measure(const Batch& batch) override {
      EXPECT_FALSE(failed_) << "used after an error";
      EXPECT_LE(batch.bytes, kMiB);
      absl::StatusOr<Measurement> result = model_(
          batch.strategy.kind == Strategy::kFixed ? batch.strategy.choice : kDefault, batch.bytes);
      failed_ = !result.ok();
      if (failed_) return result;
      result->correct = result->correct || !batch.check;
      result->microseconds *= 1 + test_.noise_ * std::uniform_real_distribution()(test_.random_);
      result->offered = PairBit(kDefault) | PairBit(kSimple) | PairBit(kTree);
      result->taken = PairBit(kDefault);
      return result;
    }

   private:
    SweepTest& test_;
    const Model& model_;
    bool failed_ = false;
  };

  absl::StatusOr<SweepResult> Run(const Model& model) {
    return Sweep(
        {{Collective::kAllReduce}, 32 * kKiB, kMiB},
        [&] {
          ++processes_;
          return std::make_unique<Machine>(*this, model);
        },
        [&](double fraction, std::string_view) { progress_.push_back(fraction); });
  }

  static std::vector<std::string> Rules(const absl::StatusOr<SweepResult>& result) {
    std::vector<std::string> lines;
    for (const tuner::Rule& rule : MakeRules(result.value().points)) {
      lines.push_back(Describe(rule));
    }
    return lines;
  }

  static Measurement Takes(double microseconds) { return {microseconds}; }

  // ring/simple on 2 channels takes half the time between 90 and 400 KiB.
  static Measurement MidSizeGain(Choice choice, uint64_t bytes) {
    if (choice == kDefault) return Takes(100);
    const bool wins = choice == Choice{Algorithm::kRing, Protocol::kSimple, 2} &&
                      bytes > 90 * kKiB && bytes < 400 * kKiB;
    return Takes(wins ? 50 : 120);
  }

  double noise_ = 0.02;
  std::mt19937 random_{1};
  std::string plan_;
  int processes_ = 0;
  std::vector<double> progress_;
};

TEST_F(SweepTest, FindsTheBestChoiceAndMergesItsSizes) {
  EXPECT_THAT(Rules(Run(MidSizeGain)),
              ElementsAre("allreduce, 98304 to 393215 bytes, pipelined_ops 1: ring/simple, "
                          "2 channels"));
  EXPECT_EQ(processes_, 4);
  EXPECT_TRUE(std::is_sorted(progress_.begin(), progress_.end()));
  EXPECT_EQ(progress_.back(), 1);
}

TEST_F(SweepTest, EndsARuleWhereItsEdgeLoses) {
  EXPECT_THAT(Rules(Run([](Choice choice, uint64_t bytes) {
                return bytes > 256 * kKiB && choice != kDefault ? Takes(120)
                                                                : MidSizeGain(choice, bytes);
              })),
              ElementsAre(HasSubstr("98304 to 262144 bytes")));
}

TEST_F(SweepTest, CoversNoSizeOutsideTheSweep) {
  EXPECT_THAT(Rules(Run([](Choice choice, uint64_t) { return Takes(choice == kTree ? 50 : 100); })),
              ElementsAre(HasSubstr("32768 to 1048576 bytes")));
}

TEST_F(SweepTest, MakesNoRuleOfNoise) {
  noise_ = 0.3;
  for (int sweep = 0; sweep < 5; ++sweep) {
    EXPECT_THAT(Rules(Run([](Choice, uint64_t) { return Takes(100); })), IsEmpty());
  }
  EXPECT_GT(processes_, 5) << "noise never got past the screening";
}

TEST_F(SweepTest, DropsAGainThatOneFreshProcessDoesNotShow) {
  EXPECT_THAT(Rules(Run([&](Choice choice, uint64_t bytes) {
                return processes_ == 3 ? Takes(100) : MidSizeGain(choice, bytes);
              })),
              IsEmpty());
}

TEST(Point, NeedsAGainAboveTheNoise) {
  Point point = {.challenger = kTree, .runs = {{100, 1.1, 1.01}, {100, 1.1, 0.99}}};
  EXPECT_TRUE(point.Kept());
  point.runs = {{100, 1.1, 1.15}, {100, 1.1, 0.85}};
  EXPECT_FALSE(point.Kept());
}

TEST_F(SweepTest, LeavesOutAFastChoiceThatIsWrongOrHangsAtAnySize) {
  for (const absl::StatusOr<Measurement>& failure : std::vector<absl::StatusOr<Measurement>>{
           Measurement{10, /*correct=*/false}, absl::DeadlineExceededError("no answer")}) {
    const absl::StatusOr<SweepResult> result =
        Run([&](Choice choice, uint64_t bytes) -> absl::StatusOr<Measurement> {
          if (PairBit(choice) != PairBit(kTree)) return MidSizeGain(choice, bytes);
          return bytes == 64 * kKiB ? failure : Takes(10);
        });
    EXPECT_THAT(Rules(result), ElementsAre(HasSubstr("ring/simple")));
    EXPECT_THAT(result->failures, ElementsAre(HasSubstr("tree/simple failed at allreduce 64 KiB")));
  }
}

TEST_F(SweepTest, StopsWhenNcclsOwnChoiceFails) {
  EXPECT_EQ(Run([](Choice, uint64_t) {
              return Measurement{10, false};
            })
                .status()
                .message(),
            "allreduce 32 KiB fails with NCCL's own choice: the result was wrong");
}

TEST_F(SweepTest, StopsWhenThePlanChanges) {
  EXPECT_TRUE(absl::IsAborted(Run([&](Choice choice, uint64_t bytes) {
                                plan_ = "NCCL_CUMEM_ENABLE=0";
                                return MidSizeGain(choice, bytes);
                              }).status()));
}

TEST(TuneAdvice, DeclaresTheProfileForAllHostsWhenNcclCountsSeveralNodes) {
  EXPECT_EQ(VariablesFor({.nodes = 1}, "p.json"), "NCCL_GATE_PROFILE=p.json");
  EXPECT_EQ(VariablesFor({.nodes = 2}, "p.json"),
            "NCCL_GATE_PROFILE=p.json NCCL_GATE_PROFILE_ALL_HOSTS=1");
}

TEST_F(SweepTest, ShowsTheResultAsATableAndAChart) {
  noise_ = 0;
  const SweepResult result = Run(MidSizeGain).value();
  const std::string table = FormatTable(result);
  EXPECT_THAT(table, testing::ContainsRegex(
                         "128 KiB +ring/ll +100.0 +ring/simple, 2 channels +50.0 +2.00 +0.0%\n"));
  EXPECT_THAT(table, testing::ContainsRegex("1 MiB +ring/ll +100.0 +-\n +geometric mean +1.26\n"));
  const std::string chart = DrawChart(result);
  EXPECT_THAT(chart, HasSubstr(">2 ranks on A &amp; B, NCCL 2.30.7<"));
  EXPECT_THAT(chart, HasSubstr(">2.00×<"));
  EXPECT_THAT(chart, testing::Not(HasSubstr("nan")));
}

}  // namespace
}  // namespace nccl_gate::tune
