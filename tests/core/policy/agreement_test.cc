#include "core/policy/agreement.h"

#include <gmock/gmock.h>

#include "tests/support/peers.h"

namespace nccl_gate {
namespace {

using test::PeersOfJob;
using ::testing::ElementsAre;
using ::testing::FieldsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

constexpr const char* kCuMem = "NCCL_CUMEM_ENABLE";

Peers WaitingJob(int ranks, int ranks_of_a_host) {
  Peers peers = PeersOfJob(ranks, ranks_of_a_host);
  for (auto& [rank, peer] : peers) peer.waits = true;
  return peers;
}

TEST(Compare, NamesBothValuesWithTheMinorityFirst) {
  Peers peers = PeersOfJob(8, 2);
  peers[4].values[compared::kRelease] = peers[5].values[compared::kRelease] = "2.30.7";
  EXPECT_THAT(Compare(peers),
              ElementsAre(FieldsAre("the NCCL release is 2.30.7 on ranks 4-5 (h2), but 2.28.9 on "
                                    "ranks 0-3, 6-7 (h0, h1, h3)",
                                    true, ElementsAre(4, 5))));
}

TEST(Compare, HostsMayDifferInCuMemUnlessNvlinkJoinsThem) {
  Peers peers = WaitingJob(4, 2);
  peers[2].values[kCuMem] = peers[3].values[kCuMem] = "0";
  EXPECT_THAT(Compare(peers), IsEmpty());
  EXPECT_THAT(Settle(peers).concessions, IsEmpty());
  for (auto& [rank, peer] : peers) peer.in_clique = true;
  EXPECT_EQ(Compare(peers).size(), 1);
}

TEST(Compare, GoesByWhatNcclDoesAndNotByWhoSetIt) {
  Facts facts;
  facts.machine.gpus.emplace_back().features[kVmm].claimed = true;
  const UserSettings by_hand = {{{kCuMem, {"0x0"}}, {"NCCL_P2P_DISABLE", {"true"}}}};
  const PeerInfo by_the_gate = PeerInfoFor(facts, {}, {.settings = {{kCuMem, "0"}}}, false);
  EXPECT_EQ(PeerInfoFor(facts, by_hand, {}, false).values, by_the_gate.values);
  EXPECT_NE(PeerInfoFor(facts, {}, {}, false).values, by_the_gate.values);
}

TEST(SettleHost, GoesOnlyAsFarAsEachRanksLeeway) {
  for (const auto& [leeway, conceded] :
       {std::pair{Leeway::kNothing, 0}, {Leeway::kLinks, 1}, {Leeway::kAll, 2}}) {
    Peers peers = WaitingJob(2, 2);
    peers[0].values = {{kCuMem, "0"}, {"NCCL_P2P_DISABLE", "1"}, {"NCCL_SHM_DISABLE", "1"}};
    peers[0].users_values = {{"NCCL_SHM_DISABLE", "1"}};
    peers[1].leeway = leeway;
    Concessions concessions;
    SettleHost(peers, {0, 1}, concessions);
    EXPECT_EQ(concessions[1].size(), conceded);
    EXPECT_THAT(concessions[0], IsEmpty());
  }
}

TEST(Settle, OneHostWithNoImexTurnsMultiNodeNvlinkOffEverywhere) {
  Peers peers = WaitingJob(4, 2);
  for (auto& [rank, peer] : peers) peer.in_clique = true;
  EXPECT_THAT(Settle(peers).concessions, IsEmpty());
  peers[3].lacks_imex = true;
  const auto concessions = Settle(peers).concessions;
  ASSERT_EQ(concessions.size(), 4);
  EXPECT_THAT(concessions.at(0),
              ElementsAre(FieldsAre("NCCL_MNNVL_ENABLE", "0", "rank 3 (h1) has no IMEX channel")));
}

TEST(Settle, ChangesNoneIfOneCannotFollow) {
  for (const bool is_frozen : {true, false}) {
    Peers peers = WaitingJob(3, 3);
    peers[0].values[kCuMem] = "0";
    peers[2].is_frozen = peers[2].waits = is_frozen;
    const Settlement settlement = Settle(peers);
    EXPECT_THAT(settlement.concessions, IsEmpty());
    EXPECT_THAT(settlement.conflict, testing::Optional(HasSubstr(kCuMem)));
    EXPECT_EQ(settlement.same_profile.has_value(), is_frozen);
  }
}

TEST(Settle, APeerCanOnlyTurnFeaturesOff) {
  Peers peers = WaitingJob(2, 2);
  peers[0].values = {{kCuMem, "0"}, {"NCCL_P2P_LEVEL", "SYS"}, {"NCCL_NET_PLUGIN", "other"}};
  peers[1].values_without_cumem = {{"LD_PRELOAD", "other"}, {"NCCL_P2P_DISABLE", "0"}};
  EXPECT_THAT(Settle(peers).concessions.at(1),
              ElementsAre(FieldsAre(kCuMem, "0", HasSubstr("rank 0"))));
}

TEST(Settle, NorCanARootTurnOneOn) {
  const Concession asked[] = {{"NCCL_NET_PLUGIN", "other"}, {kCuMem, "1"}, {kCuMem, "0"}};
  EXPECT_THAT(PlanConcessions(asked, {}, {}).settings, ElementsAre(FieldsAre(kCuMem, "0")));
}

TEST(Spilling, NeedsEveryRankOfTheHostToBeAbleToFetch) {
  Peers peers = PeersOfJob(8, 2);
  for (auto& [rank, peer] : peers) {
    peer.socket_scope = "one";
    peer.values[compared::kSpill] = "1";
  }
  peers[2].values.erase(compared::kSpill);
  peers[5].socket_scope = "another";
  peers[6].socket_scope = peers[7].socket_scope = "";
  EXPECT_THAT(HostsThatCanSpill(peers), ElementsAre("h0"));
}

}  // namespace
}  // namespace nccl_gate
