#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "core/facts/facts_json.h"
#include "core/policy/policy.h"
#include "tests/support/machines.h"

namespace nccl_gate::test {
namespace {

constexpr int kSeeds = 1500;

struct Sample {
  Facts facts;
  UserSettings user;
};

// With `may_break` false, trials only work or are unknown.
Sample RandomSample(int seed, bool may_break) {
  std::mt19937 random(seed);
  const auto pick = [&]<typename T>(std::initializer_list<T> choices) {
    return choices.begin()[random() % choices.size()];
  };
  const auto outcome = [&]() -> Outcome {
    if (random() % 6 != 0) return Outcome::Works();
    if (!may_break) return Outcome::Unknown("busy");
    return pick({Outcome::Unknown("busy"), Refused("cuMemCreate"), Refused("cuMemSetAccess", 999),
                 Outcome{State::kBroken, Failure::kHung, "cuMemCreate"}});
  };

  Sample sample{HealthyFacts(pick({1, 2, 4}))};
  Machine& machine = sample.facts.machine;
  sample.facts.library = Library{.version = pick({0, 22105, 22304, 22602, 22705, 23007, 23203})};
  machine.driver_cuda_version = pick({12020, 12060, 13000});
  machine.amd_cpu = pick({true, false});
  machine.multicast = outcome();
  if (may_break) machine.shm.available = pick({64 * kMiB, 64 * kGiB});
  for (Gpu& gpu : machine.gpus) {
    gpu.multicast_claimed = true;
    for (Feature& feature : gpu.features) feature = {!may_break || random() % 10 != 0, outcome()};
  }
  for (Link& link : machine.links) {
    link = {link.first,
            link.second,
            static_cast<Path>(random() % kPathNames.size()),
            {true, outcome()}};
  }
  for (const char* name : {"NCCL_CUMEM_ENABLE", "NCCL_CUMEM_HOST_ENABLE", "NCCL_NVLS_ENABLE",
                           "NCCL_P2P_DISABLE", "NCCL_SHM_DISABLE"}) {
    if (random() % 4 == 0) sample.user.values[name] = {pick({"0", "1"}), "the test"};
  }
  if (random() % 4 == 0)
    sample.user.values["NCCL_P2P_LEVEL"] = {pick({"NVL", "PXB", "SYS"}), "the test"};
  return sample;
}

void ForEachSample(bool may_break, auto check) {
  for (int seed = 0; seed < kSeeds && !::testing::Test::HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Sample sample = RandomSample(seed, may_break);
    check(sample, MakePlan(sample.facts, sample.user));
  }
}

TEST(PolicyProperty, WithNothingProvenBrokenNothingChanges) {
  ForEachSample(false, [](Sample&, const Plan& plan) {
    EXPECT_EQ(plan.verdict(), Verdict::kHealthy);
    EXPECT_TRUE(plan.findings.empty());
  });
}

TEST(PolicyProperty, ItOnlyTurnsThingsOffAndNeverTouchesMnnvl) {
  ForEachSample(true, [](Sample& sample, const Plan& plan) {
    EXPECT_FALSE(plan.settings.contains("NCCL_MNNVL_ENABLE"));
    for (const auto& [name, value] : plan.settings) {
      if (name != "NCCL_P2P_LEVEL") {
        EXPECT_EQ(value, name.ends_with("_ENABLE") ? "0" : "1");
      } else if (sample.user.Find(name) == nullptr) {
        EXPECT_TRUE(value == "NVB" || value == "PIX" || value == "PXB") << value;
      }
    }
  });
}

TEST(PolicyProperty, OverridingTheUserIsNeverQuiet) {
  ForEachSample(true, [](Sample& sample, const Plan& plan) {
    for (const auto& [name, value] : plan.settings) {
      EXPECT_TRUE(sample.user.Find(name) == nullptr || plan.StrictRefuses()) << name;
    }
  });
}

TEST(PolicyProperty, AUserWhoSetsWhatThePlanSaysNeedsNoFurtherSetting) {
  ForEachSample(true, [](Sample& sample, const Plan& plan) {
    for (const auto& [name, value] : plan.settings) sample.user.values[name] = {value, "the test"};
    const Plan again = MakePlan(sample.facts, sample.user);
    EXPECT_TRUE(again.settings.empty());
    EXPECT_EQ(again.repairs, plan.repairs);
  });
}

TEST(PolicyProperty, TheOrderOfTheGpusDoesNotMatter) {
  ForEachSample(true, [](Sample& sample, const Plan& plan) {
    Machine& machine = sample.facts.machine;
    std::reverse(machine.gpus.begin(), machine.gpus.end());
    std::reverse(machine.links.begin(), machine.links.end());
    EXPECT_EQ(MakePlan(sample.facts, sample.user).settings, plan.settings);
  });
}

TEST(FactsProperty, JsonLosesNothing) {
  ForEachSample(true, [](Sample& sample, const Plan&) {
    EXPECT_TRUE(FactsFromJson(FactsToJson(sample.facts, JsonStyle::kCompact)).value() ==
                sample.facts);
  });
}

}  // namespace
}  // namespace nccl_gate::test
