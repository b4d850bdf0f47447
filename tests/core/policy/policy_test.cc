#include "core/policy/policy.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "absl/strings/str_join.h"
#include "tests/support/machines.h"

namespace nccl_gate::test {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

class Policy : public ::testing::Test {
 protected:
  Plan Make() const { return MakePlan(facts, user); }
  std::string Settings() const {
    return absl::StrJoin(Make().settings, " ", absl::PairFormatter("="));
  }
  std::vector<std::string_view> Causes() const {
    std::vector<std::string_view> ids;
    for (const PlannedFinding& entry : Make().findings) ids.push_back(entry.finding.cause->id);
    return ids;
  }
  void Set(const char* name, const char* value) { user.values[name] = {value, "the test"}; }
  void UseNccl(int version) { facts.library = Library{.version = version}; }
  Feature& Of(int gpu, GpuFeature feature) { return facts.machine.gpus[gpu].features[feature]; }
  void BreakLinks(Path path) {
    for (Link& link : facts.machine.links) {
      if (link.path == path) link.p2p.trial = {State::kBroken, Failure::kWrongBytes};
    }
  }

  Facts facts = HealthyFacts(4);
  UserSettings user;
};

TEST_F(Policy, PoolsAreEmulatedOnlyForReleasesThatNeedIt) {
  Of(2, kPools) = {false, Refused("cuMemPoolCreate")};
  for (const auto& [version, needed] :
       {std::pair{22203, false}, {22304, true}, {23102, true}, {23203, false}, {0, true}}) {
    UseNccl(version);
    EXPECT_EQ(Make().repairs.contains(Repair::kMemoryPools), needed) << version;
  }
  UseNccl(23203);
  Of(2, kPools).claimed = true;
  EXPECT_THAT(Make().repairs, ElementsAre(Repair::kMemoryPools));
}

TEST_F(Policy, BrokenVmmTakesNvlsWithItEvenIfTheUserTurnedCuMemOff) {
  Of(0, kVmm).trial = Refused("cuMemCreate");
  facts.machine.gpus[0].multicast_claimed = true;
  EXPECT_EQ(Settings(), "NCCL_CUMEM_ENABLE=0 NCCL_NVLS_ENABLE=0");
  Set("NCCL_CUMEM_ENABLE", "0");
  EXPECT_EQ(Settings(), "NCCL_NVLS_ENABLE=0");
}

TEST_F(Policy, HostMemoryIsLeftToNcclOnlyIfAllRanksWillFallBack) {
  Of(0, kHostMemory).trial = Refused("cuMemCreate", 1);
  EXPECT_EQ(Settings(), "NCCL_CUMEM_HOST_ENABLE=0");
  for (int gpu = 1; gpu < 4; ++gpu) Of(gpu, kHostMemory) = Of(0, kHostMemory);
  EXPECT_EQ(Settings(), "");
  UseNccl(22602);
  EXPECT_EQ(Settings(), "NCCL_CUMEM_HOST_ENABLE=0");
}

TEST_F(Policy, VmmThatIsForcedOnAndWorksStaysOnWhateverTheAttributeSays) {
  Of(1, kVmm).claimed = false;
  EXPECT_EQ(Settings(), "NCCL_CUMEM_ENABLE=0");
  Set("NCCL_CUMEM_ENABLE", "1");
  EXPECT_EQ(Settings(), "");
}

TEST_F(Policy, LegacyIpcDoesNotMatterWhereNoPairHasP2p) {
  Of(1, kLegacyIpc).trial = Refused("cuIpcOpenMemHandle");
  Set("NCCL_CUMEM_ENABLE", "0");
  for (Link& link : facts.machine.links) link.p2p = {false, Outcome::Skipped("not offered")};
  EXPECT_EQ(Settings(), "");
}

TEST_F(Policy, ASkippedCauseChangesNoSettingEvenWhereItsTrialHasFailed) {
  BreakLinks(Path::kPix);
  EXPECT_EQ(Settings(), "NCCL_P2P_DISABLE=1");
  Set("NCCL_GATE_SKIP", "p2p-broken");
  EXPECT_EQ(Settings(), "");
}

TEST_F(Policy, LegacyIpcMattersOnlyWithoutCuMem) {
  Of(1, kLegacyIpc).trial = Refused("cuIpcOpenMemHandle");
  EXPECT_EQ(Settings(), "");
  Set("NCCL_CUMEM_ENABLE", "0");
  EXPECT_EQ(Settings(), "NCCL_P2P_DISABLE=1");
}

TEST_F(Policy, RanksOfOneProcessKeepP2pWhenOnlyImportsFail) {
  Set("NCCL_CUMEM_ENABLE", "0");
  facts.process.holds_all_ranks = true;
  Of(1, kLegacyIpc).trial = Refused("cuIpcOpenMemHandle");
  EXPECT_EQ(Settings(), "");
  Of(1, kLegacyIpc).trial = Refused("cuIpcGetMemHandle");
  EXPECT_EQ(Settings(), "NCCL_P2P_DISABLE=1");
}

TEST_F(Policy, NcclBefore224UsesLegacyIpcWithoutRdma) {
  for (Gpu& gpu : facts.machine.gpus) gpu.rdma_with_vmm = false;
  Of(1, kLegacyIpc).trial = Refused("cuIpcOpenMemHandle");
  EXPECT_EQ(Settings(), "");
  UseNccl(22105);
  EXPECT_EQ(Settings(), "NCCL_P2P_DISABLE=1");
}

TEST_F(Policy, ForcingNvlsWithoutMulticastMattersOnlyOnHopperWithASwitch) {
  Set("NCCL_NVLS_ENABLE", "1");
  facts.machine.links[0].path = Path::kNvl;
  EXPECT_EQ(Settings(), "NCCL_NVLS_ENABLE=0");
  facts.machine.gpus[0].nvlink_bridged = true;
  EXPECT_THAT(Causes(), IsEmpty());
  facts.machine.gpus[0].nvlink_bridged = false;
  facts.machine.gpus[0].architecture = 80;
  EXPECT_THAT(Causes(), IsEmpty());
}

TEST_F(Policy, BrokenP2pKeepsNvlinkRelaysAndFrom2287TakesWindowsWithIt) {
  BreakLinks(Path::kPix);
  facts.machine.links[0] = {0, 1, Path::kNvl, {.claimed = true}};
  EXPECT_EQ(Settings(), "NCCL_P2P_LEVEL=NVB");
  UseNccl(22807);
  EXPECT_EQ(Settings(), "NCCL_P2P_LEVEL=NVB NCCL_WIN_ENABLE=0");
}

TEST_F(Policy, ShmIsDisabledOnlyIfNcclWouldPinFiles) {
  Of(0, kPinnedShm).trial = Refused("cuMemHostRegister");
  EXPECT_EQ(Settings(), "");
  EXPECT_THAT(Causes(), ElementsAre("shm-unpinnable"));
  Set("NCCL_CUMEM_HOST_ENABLE", "0");
  EXPECT_EQ(Settings(), "NCCL_SHM_DISABLE=1");
}

TEST_F(Policy, BrokenLinksThatNcclWouldNotUseAreNoFinding) {
  BreakLinks(Path::kSys);
  EXPECT_THAT(Causes(), IsEmpty());
  facts.machine.amd_cpu = true;
  EXPECT_EQ(Settings(), "NCCL_P2P_LEVEL=PIX");
  EXPECT_FALSE(Make().StrictRefuses());
}

TEST_F(Policy, AUsersP2pLevelIsNarrowedOnlyWhenItReachesABrokenLink) {
  BreakLinks(Path::kSys);
  Set("NCCL_P2P_LEVEL", "PHB");
  EXPECT_EQ(Settings(), "");
  Set("NCCL_P2P_LEVEL", "5");
  EXPECT_EQ(Settings(), "NCCL_P2P_LEVEL=PIX");
  EXPECT_TRUE(Make().StrictRefuses());
}

TEST_F(Policy, FabricIsAFindingOnlyInACliqueAndIsNeverTurnedOff) {
  Of(0, kFabricHandles).trial = Refused("cuMemCreate", 800);
  EXPECT_THAT(Causes(), IsEmpty());
  facts.machine.gpus[0].in_fabric_clique = true;
  EXPECT_THAT(Causes(), ElementsAre("fabric-unavailable"));
  EXPECT_EQ(Settings(), "");
}

TEST_F(Policy, MemlockMattersOnlyWithRdmaDevices) {
  facts.process.memlock_soft = 64 * kKiB;
  EXPECT_THAT(Causes(), IsEmpty());
  facts.process.rdma_devices = 1;
  EXPECT_THAT(Make().repairs, ElementsAre(Repair::kMemlock));
  facts.process.memlock_hard = 64 * kKiB;
  EXPECT_THAT(Make().repairs, IsEmpty());
  EXPECT_THAT(Causes(), ElementsAre("memlock-low"));
}

TEST_F(Policy, AnUnlimitedStackMattersBefore228) {
  facts.process = {.stack_unlimited = true, .thread_stack = 2 * kMiB};
  EXPECT_THAT(Make().repairs, ElementsAre(Repair::kThreadStack));
  UseNccl(22803);
  EXPECT_THAT(Causes(), IsEmpty());
}

TEST_F(Policy, TheInterfaceFilterIsNccls) {
  facts.process.interfaces = {{{"lo", true}, {"eth0", true}}};
  for (const char* filter : {"eth", "ib,eth0:80", "=eth0", "^lo", "^=eth", "", "x"}) {
    Set("NCCL_SOCKET_IFNAME", filter);
    EXPECT_THAT(Causes(), IsEmpty()) << filter;
  }
  for (const char* filter : {"ib", "=eth", "^eth,lo", "\"eth0\""}) {
    Set("NCCL_SOCKET_IFNAME", filter);
    EXPECT_THAT(Causes(), ElementsAre("bad-interface")) << filter;
  }
}

TEST(Catalogue, IdsNeverChange) {
  std::vector<std::string_view> ids;
  for (const CatalogueEntry& entry : kCatalogue) ids.push_back(entry.id);
  EXPECT_THAT(
      ids,
      ::testing::IsSupersetOf(
          {"no-memory-pools",    "vmm-broken",      "cumem-host-broken",   "shm-too-small",
           "shm-unpinnable",     "p2p-broken",      "ipc-broken",          "multicast-broken",
           "fabric-unavailable", "library-unfit",   "driver-too-old",      "no-driver",
           "nvml-broken",        "peer-gpu-hidden", "duplicate-gpu",       "memlock-low",
           "stack-unlimited",    "bad-interface",   "vllm-symm-mem-graph", "self-test-failed"}));
}

}  // namespace
}  // namespace nccl_gate::test
