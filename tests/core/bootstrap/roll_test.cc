#include "core/job/roll.h"

#include <gmock/gmock.h>

#include "absl/strings/str_cat.h"

namespace nccl_gate::job {
namespace {

using ::testing::ElementsAre;
using ::testing::FieldsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

constexpr const char* kCuMem = "NCCL_CUMEM_ENABLE";

Cards Job(int ranks, int ranks_of_a_host) {
  Cards cards;
  for (int rank = 0; rank < ranks; ++rank) {
    const std::string host = absl::StrCat("h", rank / ranks_of_a_host);
    cards[rank] = {.rank = rank,
                   .ranks = ranks,
                   .process = 100 + rank,
                   .host = host,
                   .host_id = host,
                   .values = {{kRelease, "2.28.9"}, {kCuMem, "1"}}};
  }
  return cards;
}

TEST(Card, SurvivesItsFieldsAndIgnoresNewOnes) {
  Card card = Job(4, 2).at(3);
  card.waits = card.lacks_imex = true;
  card.values_without_cumem["NCCL_P2P_DISABLE"] = "1";
  Message fields = CardToFields(card);
  fields.emplace_back("of_a_later_release=1");
  EXPECT_EQ(CardFromFields(fields), card);
}

TEST(Card, IsRefusedPastItsLimits) {
  for (const Message& fields :
       {Message{"rank=2", "ranks=2"}, Message{"ranks=2"}, Message{"rank=0", "ranks=999999"},
        Message{"rank=0", "ranks=2", "+X=" + std::string(101, 'x')}, Message(97, "ranks=1"),
        Message{"rank=0", "ranks=two"}})
    EXPECT_EQ(CardFromFields(fields), std::nullopt) << fields.back();
}

TEST(Compare, NamesBothValuesWithTheMinorityFirst) {
  Cards cards = Job(8, 2);
  cards[4].values[kRelease] = cards[5].values[kRelease] = "2.30.7";
  EXPECT_THAT(Compare(cards),
              ElementsAre(FieldsAre("the NCCL release is 2.30.7 on ranks 4-5 (h2), but 2.28.9 on "
                                    "ranks 0-3, 6-7 (h0, h1, h3)",
                                    true, ElementsAre(4, 5))));
}

TEST(Compare, HostsMayDifferInCuMemUnlessNvlinkJoinsThem) {
  Cards cards = Job(4, 2);
  cards[2].values[kCuMem] = cards[3].values[kCuMem] = "0";
  EXPECT_THAT(Compare(cards), IsEmpty());
  EXPECT_THAT(Reconcile(cards), IsEmpty());
  for (auto& [rank, card] : cards) card.in_clique = true;
  EXPECT_EQ(Compare(cards).size(), 1);
}

TEST(Reconcile, OneHostWithNoImexTurnsMultiNodeNvlinkOffEverywhere) {
  Cards cards = Job(4, 2);
  for (auto& [rank, card] : cards) card.in_clique = true;
  EXPECT_THAT(Reconcile(cards), IsEmpty());
  cards[3].lacks_imex = true;
  const auto concessions = Reconcile(cards);
  ASSERT_EQ(concessions.size(), 4);
  EXPECT_THAT(concessions.at(0),
              ElementsAre(FieldsAre("NCCL_MNNVL_ENABLE", "0", "rank 3 (h1) has no IMEX channel")));
}

TEST(Reconcile, ChangesNoneIfOneCannotFollow) {
  Cards cards = Job(3, 3);
  cards[0].values[kCuMem] = "0";
  cards[2].is_frozen = true;
  EXPECT_THAT(Reconcile(cards), IsEmpty());
}

TEST(Reconcile, ACardCanOnlyTurnFeaturesOff) {
  Cards cards = Job(2, 2);
  cards[0].values = {{kCuMem, "0"}, {"NCCL_P2P_LEVEL", "SYS"}, {"NCCL_NET_PLUGIN", "other"}};
  cards[1].values_without_cumem = {{"LD_PRELOAD", "other"}, {"NCCL_P2P_DISABLE", "0"}};
  EXPECT_THAT(Reconcile(cards).at(1), ElementsAre(FieldsAre(kCuMem, "0", HasSubstr("rank 0"))));
}

TEST(Roll, ALargeJobPrintsAFewLines) {
  std::vector<int> speakers;
  Roll roll(
      [&](int rank, const Message& message) {
        if (message[0] == "say") speakers.push_back(rank);
      },
      "h0", 100);
  Cards cards = Job(512, 8);
  cards[300].values["NCCL_PROTO"] = "LL";
  for (const auto& [rank, card] : cards) ASSERT_TRUE(roll.Admit(card, {}));
  roll.Review({});
  EXPECT_THAT(speakers, ElementsAre(0, 1, 2, 300));
}

TEST(Roll, NoOtherProcessTakesARanksPlace) {
  Roll roll([](int, const Message&) {}, "h0", 100);
  Card card = Job(2, 2).at(1);
  EXPECT_TRUE(roll.Admit(card, {}));
  EXPECT_FALSE(roll.Admit(card, {}));
  roll.Lose(1, /*on_purpose=*/true);
  ++card.process;
  EXPECT_FALSE(roll.Admit(card, {}));
}

}  // namespace
}  // namespace nccl_gate::job
