#include <gmock/gmock.h>
#include <sys/mman.h>

#include <future>

#include "absl/strings/str_cat.h"
#include "core/base/file.h"
#include "core/bootstrap/init_watch.h"
#include "tests/support/local_channel.h"

namespace nccl_gate::bootstrap {
namespace {

using namespace std::chrono_literals;

// A test that had to wait for it would pass its time limit.
constexpr auto kForever = 1h;

class Channels : public testing::Test {
 protected:
  std::unique_ptr<Client> Join(int rank, int ranks = 2) const {
    return test::JoinOnHost(absl::StrCat(getpid()), rank, ranks);
  }

  static std::future<bool> VoteLater(Client& client) {
    return std::async(std::launch::async, [&] { return client.Vote("topic", true, kForever); });
  }
};

TEST_F(Channels, AllRanksGetAllValuesInTheirOrder) {
  const auto second = Join(1);
  const auto first = Join(0);
  auto other =
      std::async(std::launch::async, [&] { return second->AllGather("t", "k", "b", kForever); });
  const std::vector<std::string> all = {"a", "b"};
  EXPECT_EQ(first->AllGather("t", "k", "a", kForever), all);
  EXPECT_EQ(other.get(), all);
}

TEST_F(Channels, AnotherKeyEndsTheWaitForRanksThatHaveNotCome) {
  const auto first = Join(0, 3);
  std::future<bool> vote = VoteLater(*first);
  EXPECT_FALSE(Join(1, 3)->AllGather("topic", "another", "", kForever));
  EXPECT_FALSE(vote.get());
}

TEST_F(Channels, SoDoesAnAbstention) {
  const auto first = Join(0, 3);
  const auto second = Join(1, 3);
  std::future<bool> vote = VoteLater(*first);
  second->Abstain("topic");
  EXPECT_FALSE(vote.get());
}

TEST_F(Channels, SoDoesARankThatLeaves) {
  const auto first = Join(0, 3);
  std::future<bool> vote = VoteLater(*first);
  Join(1, 3)->Leave();
  EXPECT_FALSE(vote.get());
}

TEST_F(Channels, AfterTheInitARankThatHasNotComeIsKnownToLackTheGate) {
  const auto first = Join(0);
  InitWatch(*first).End(InitOutcome::kSucceeded, "");
  EXPECT_FALSE(first->Vote("topic", true, kForever));
  EXPECT_FALSE(first->AwaitRoster(kForever).all_came);
}

TEST_F(Channels, ARankThatComesLateGetsTheAnswerThatTheOthersGot) {
  const auto first = Join(0);
  EXPECT_FALSE(first->Vote("topic", true, 1ms));
  EXPECT_FALSE(Join(1)->Vote("topic", true, kForever));
}

TEST_F(Channels, ARankIsNotCountedTwice) {
  const auto first = Join(0);
  const auto twin = Join(0);
  EXPECT_FALSE(twin->Vote("topic", true, kForever));
  EXPECT_FALSE(first->Vote("topic", true, 1ms));
}

TEST_F(Channels, AFileReachesAllRanksOrNone) {
  const UniqueFd file(memfd_create("test", MFD_CLOEXEC));
  WriteAll(file.get(), "contents");
  const auto first = Join(0);
  const auto second = Join(1);
  for (const int offered : {file.get(), -1}) {
    const auto size_at = [&](Client* client, int fd) {
      return lseek(client->ShareDescriptor(absl::StrCat(offered), fd, kForever).get(), 0, SEEK_END);
    };
    auto other = std::async(std::launch::async, size_at, second.get(), -1);
    EXPECT_EQ(size_at(first.get(), offered), offered < 0 ? -1 : 8);
    EXPECT_EQ(other.get(), offered < 0 ? -1 : 8);
  }
}

TEST(Handle, ChildrenOfOneParentDifferAndTheirNamesDoNotGrow) {
  const Handle parent = Handle::Private();
  const Handle child = parent.Child("split 0 0");
  EXPECT_NE(child.name, parent.Child("split 0 1").name);
  EXPECT_NE(child.Child("split 0 0").name, child.name);
  EXPECT_EQ(child.Child("split 0 0").name.size(), child.name.size());
}

}  // namespace
}  // namespace nccl_gate::bootstrap
