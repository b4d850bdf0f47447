#include "cli/job/fault_search.h"

#include <gmock/gmock.h>

#include <set>

#include "cli/job/launcher.h"

namespace nccl_gate::cli {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

// Any group that holds all hosts of one of `bad` runs at `speed`, or fails where that is zero.
struct Cluster {
  std::vector<HostGroup> Search() {
    const FaultSearch found = SearchForFaults(hosts, [&](const std::vector<HostGroup>& groups) {
      ++rounds;
      std::set<int> busy;
      std::vector<SelfTestRun> runs;
      for (const HostGroup& group : groups) {
        for (const int host : group) EXPECT_TRUE(busy.insert(host).second);
        const bool is_bad = group.size() > 1 && std::ranges::any_of(bad, [&](const HostGroup& all) {
                              return std::ranges::includes(group, all);
                            });
        const double time = group == also_slow ? 10 : is_bad ? 1 / speed : 1;
        runs.push_back({.passed = !is_bad || speed != 0, .timings = {{1000, time}}});
      }
      return runs;
    });
    std::vector<HostGroup> faults(found.faults.size());
    std::ranges::transform(found.faults, faults.begin(), &GroupResult::hosts);
    return faults;
  }

  int hosts;
  std::vector<HostGroup> bad;
  double speed = 0;
  HostGroup also_slow;
  int rounds = 0;
};

TEST(FaultSearch, AHealthyJobTakesOneRoundOfPairs) {
  Cluster cluster{64};
  EXPECT_THAT(cluster.Search(), IsEmpty());
  EXPECT_EQ(cluster.rounds, 2);
}

TEST(FaultSearch, NamesAnyHostThatFailsOrCrawls) {
  for (const int hosts : {3, 4, 5, 8, 33}) {
    for (int host = 0; host < hosts; ++host) {
      EXPECT_THAT((Cluster{hosts, {{host}}}.Search()), ElementsAre(HostGroup{host})) << hosts;
      EXPECT_THAT((Cluster{hosts, {{host}}, 0.1}.Search()), ElementsAre(HostGroup{host})) << hosts;
    }
  }
}

TEST(FaultSearch, NamesAnyLink) {
  for (const int hosts : {3, 4, 7, 8, 16}) {
    for (int first = 0; first < hosts; ++first) {
      for (int second = first + 1; second < hosts; ++second) {
        const HostGroup link{first, second};
        EXPECT_THAT((Cluster{hosts, {link}}.Search()), ElementsAre(link)) << hosts;
        EXPECT_THAT((Cluster{hosts, {link}, 0.1}.Search()), ElementsAre(link)) << hosts;
      }
    }
  }
}

TEST(FaultSearch, ASlowPairDoesNotHideTheLinkThatFails) {
  Cluster cluster{.hosts = 8, .bad = {{2, 3}}, .also_slow = {1, 2}};
  EXPECT_THAT(cluster.Search(), ElementsAre(HostGroup{2, 3}));
}

TEST(FaultSearch, BlamesNobodyWhenNoPairWorks) {
  Cluster cluster{64, {{}}};
  EXPECT_THAT(cluster.Search(), IsEmpty());
  EXPECT_LE(cluster.rounds, 5);
}

TEST(Launcher, FindsTheFirstHostOfASlurmList) {
  EXPECT_EQ(FirstSlurmHost("gpu[07-09,12],login"), "gpu07");
  EXPECT_EQ(FirstSlurmHost("a,b[1-2]"), "a");
  EXPECT_EQ(FirstSlurmHost("rack[3,5]-n[01-04].lan"), "rack3-n01.lan");
  EXPECT_EQ(FirstSlurmHost("n[1"), "n1");
}

}  // namespace
}  // namespace nccl_gate::cli
