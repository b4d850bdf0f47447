#include "core/policy/framework_plan.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "core/policy/framework_needs.h"
#include "core/policy/policy.h"
#include "tests/support/machines.h"

namespace nccl_gate {
namespace {

class ServerPlan : public ::testing::Test {
 protected:
  std::string Lines(Mode mode = Mode::kFix) const {
    std::string lines;
    for (const ProgramChange& change : PlanProgram(facts.machine, server, mode).changes) {
      lines += change.Line() + "\n";
    }
    return lines;
  }

  Outcome& TrialOn(int gpu, GpuFeature feature) {
    return facts.machine.gpus[gpu].features[feature].trial;
  }

  Facts facts = test::HealthyFacts(4);
  Program server{.framework = Framework::kVllm, .gpus = {0, 1}, .is_tensor_parallel = true};
};

TEST(AllocatorOptions, OnlyThatOptionGoes) {
  const auto without = [](const char* value) {
    return WithoutAllocatorOption(value, "expandable_segments:True").value_or("as it was");
  };
  EXPECT_EQ(without("expandable_segments:True"), "");
  EXPECT_EQ(without("a:[256:1, >:8], expandable_segments : True,b:2"), "a:[256:1, >:8],b:2");
  EXPECT_EQ(without("expandable_segments:False"), "as it was");
  EXPECT_EQ(without(""), "as it was");
}

TEST_F(ServerPlan, NothingChangesWithoutAProvenFaultOfAUsedGpu) {
  server.variables["PYTORCH_ALLOC_CONF"] = "expandable_segments:True,backend:cudaMallocAsync";
  server.jax = JaxWithoutVmm::kNeedsFlag;
  TrialOn(0, kVmm) = Outcome::Unknown("busy");
  TrialOn(2, kVmm) = TrialOn(2, kPools) = TrialOn(2, kLegacyIpc) = test::Refused("a call");
  EXPECT_EQ(Lines(), "");
}

TEST_F(ServerPlan, BothAllocatorOptionsCanGoFromOneVariable) {
  server.variables["PYTORCH_ALLOC_CONF"] = "expandable_segments:True,a:1,backend:cudaMallocAsync";
  server.has_loaded_torch = true;
  TrialOn(1, kVmm) = TrialOn(1, kPools) = test::Refused("a call");
  const std::map<std::string, std::string> expected = {{"PYTORCH_ALLOC_CONF", "a:1"},
                                                       {"VLLM_WORKER_MULTIPROC_METHOD", "spawn"}};
  EXPECT_EQ(PlanProgram(facts.machine, server, Mode::kFix).changes.at(1).variables, expected);
}

TEST_F(ServerPlan, ALineSaysWhoIsToAct) {
  TrialOn(0, kLegacyIpc) = test::Refused("cuIpcGetMemHandle");
  EXPECT_THAT(Lines(), testing::HasSubstr("; the gate adds --disable-custom-all-reduce: "));
  EXPECT_THAT(Lines(Mode::kReport), testing::HasSubstr("; the gate would add --disable-custom"));
  EXPECT_EQ(Lines(Mode::kOff), "");
  server.spans_hosts = true;
  EXPECT_THAT(Lines(), testing::HasSubstr("you need to add --disable-custom-all-reduce on every"));
}

TEST_F(ServerPlan, ASkippedCauseIsLeftAloneAndHidesNoOther) {
  facts.machine.links[0].p2p.trial = TrialOn(0, kLegacyIpc) = test::Refused("a call");
  server.skipped = {Cause("p2p-broken")};
  EXPECT_THAT(Lines(), testing::StartsWith("ipc-broken"));
  server.skipped.insert(Cause("ipc-broken"));
  EXPECT_EQ(Lines(), "");
}

TEST_F(ServerPlan, ItsProbeGoesByItsGpusAndNotByNcclsSettings) {
  const UserSettings user{.values = {{"NCCL_P2P_DISABLE", {"1"}}, {"NCCL_WIN_ENABLE", {"0"}}}};
  const ProbeScope scope = ScopeOfProgram(server, user);
  EXPECT_TRUE(scope.Reaches(Path::kSys));
  EXPECT_TRUE(scope.Uses(1));
  EXPECT_FALSE(scope.Uses(2));
}

TEST_F(ServerPlan, ACustomAllReduceSurvivesRefusedVmmButNotOneThatHangs) {
  TrialOn(0, kFdHandles) = test::Refused("cuMemExportToShareableHandle");
  EXPECT_THAT(Lines(), testing::Not(testing::HasSubstr("custom-all-reduce")));
  EXPECT_THAT(Lines(), testing::Not(testing::HasSubstr("sleep")));
  TrialOn(0, kFdHandles).failure = Failure::kHung;
  EXPECT_THAT(Lines(), testing::HasSubstr("custom-all-reduce"));
}

TEST_F(ServerPlan, QueuesThatMayNotFitAreNamedWithTheSizeToGive) {
  facts.machine.shm = {.size = 64 * kMiB, .available = 64 * kMiB};
  EXPECT_THAT(Lines(), testing::HasSubstr("--shm-size=512m"));
  server.variables["VLLM_MQ_MAX_CHUNK_BYTES_MB"] = "64";
  EXPECT_THAT(Lines(), testing::HasSubstr("--shm-size=1024m"));
  server.framework = Framework::kSglang;
  EXPECT_EQ(Lines(), "");
  server.spans_hosts = true;
  EXPECT_EQ(Lines(), "") << "the gate makes no promise about a server's peers";
}

TEST_F(ServerPlan, SpillingIsArmedForEagerCommunicatorsAndTheServersOwnRoom) {
  const auto is_armed = [&](uint64_t mib, const UserSettings& user) {
    facts.machine.shm.available = mib * kMiB;
    return MakePlan(facts, user).repairs.contains(Repair::kSharedMemory);
  };
  // Two communicators of four ranks need 584 MiB, and ten need 2,920.
  EXPECT_TRUE(is_armed(1000, {}));
  EXPECT_FALSE(is_armed(1024, {}));
  EXPECT_TRUE(is_armed(3000, {.values = {{"NCCL_CUMEM_ENABLE", {"0"}}}}));
}

}  // namespace
}  // namespace nccl_gate
