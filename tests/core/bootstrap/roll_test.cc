#include "core/bootstrap/roll.h"

#include <gmock/gmock.h>

#include "core/bootstrap/messages.h"
#include "tests/support/peers.h"

namespace nccl_gate::bootstrap {
namespace {

using test::PeersOfJob;
using ::testing::ElementsAre;
using ::testing::IsEmpty;

TEST(PeerInfo, SurvivesItsFields) {
  PeerInfo info = PeersOfJob(4, 2).at(3);
  info.waits = info.lacks_imex = true;
  info.socket_scope = "0 1";
  info.values_without_cumem["NCCL_P2P_DISABLE"] = "1";
  EXPECT_EQ(PeerInfoIn(ToFields(info)), info);
}

TEST(PeerInfo, IsRefusedPastItsLimits) {
  for (const Message& fields :
       {Message{"rank=2", "ranks=2"}, Message{"ranks=2"}, Message{"rank=0", "ranks=999999"},
        Message{"rank=0", "ranks=2", "+X=" + std::string(101, 'x')}, Message(97, "ranks=1"),
        Message{"rank=0", "ranks=two"}})
    EXPECT_EQ(PeerInfoIn(fields), std::nullopt) << fields.back();
}

class RollCall : public testing::Test {
 protected:
  void Admit(const Peers& peers) {
    for (const auto& [rank, info] : peers) ASSERT_TRUE(roll.Admit(info, rank == 0, {}));
    roll.Review();
  }

  std::map<std::string, std::vector<int>> hearers;
  Roll roll{[this](int rank, const Message& message) { hearers[message[0]].push_back(rank); },
            Roll::Scope::kJob};
};

TEST_F(RollCall, ALargeJobPrintsAFewLines) {
  Peers peers = PeersOfJob(512, 8);
  peers[300].values["NCCL_PROTO"] = "LL";
  Admit(peers);
  EXPECT_THAT(hearers[word::kSay], ElementsAre(0, 1, 2, 300));
}

TEST_F(RollCall, NoOtherProcessTakesARanksPlace) {
  PeerInfo info = PeersOfJob(2, 2).at(1);
  EXPECT_TRUE(roll.Admit(info, false, {}));
  EXPECT_FALSE(roll.Admit(info, false, {}));
  roll.Lose(1, Roll::Parting::kSentAway);
  ++info.process;
  EXPECT_FALSE(roll.Admit(info, false, {}));
}

TEST_F(RollCall, ARankThatEndsAfterTheInitIsNoLoss) {
  Admit(PeersOfJob(3, 3));
  roll.Hear(0, {word::kSucceeded}, {});
  roll.Lose(1, Roll::Parting::kDied);
  EXPECT_THAT(hearers[word::kSay], IsEmpty());
}

TEST_F(RollCall, ItListensUntilARankThatWaitsHasItsAnswer) {
  Peers peers = PeersOfJob(2, 2);
  peers[0].waits = peers[1].waits = true;
  roll.Admit(peers[1], false, {});
  roll.Lose(1, Roll::Parting::kSentAway);
  Admit({{0, peers[0]}});
  EXPECT_TRUE(roll.expects_callers());
  Admit({{1, peers[1]}});
  EXPECT_THAT(hearers[word::kAgreed], ElementsAre(0, 1));
  EXPECT_FALSE(roll.expects_callers());
}

}  // namespace
}  // namespace nccl_gate::bootstrap
