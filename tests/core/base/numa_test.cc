#include "core/base/numa.h"

#include <gmock/gmock.h>

#include "absl/strings/str_cat.h"
#include "tests/support/sandbox.h"

namespace nccl_gate {
namespace {

int AllowedCpuCount() {
  cpu_set_t cpus = {};
  sched_getaffinity(0, sizeof cpus, &cpus);
  return CPU_COUNT(&cpus);
}

TEST(Numa, AThreadVisitsANodeAndComesBack) {
  const test::Sandbox nodes;
  const int cpu = sched_getcpu();
  const int before = AllowedCpuCount();
  nodes.Write(absl::StrCat("node2/cpu", cpu), "");
  nodes.Write("node3/cpu1023", "");
  EXPECT_THAT(UsableNumaNodes(nodes.root()), testing::ElementsAre(2));
  EXPECT_FALSE(OnNumaNode(3, nodes.root()).has_moved());
  {
    const OnNumaNode moved(2, nodes.root());
    EXPECT_EQ(AllowedCpuCount(), 1);
    EXPECT_EQ(sched_getcpu(), cpu);
  }
  EXPECT_EQ(AllowedCpuCount(), before);
}

}  // namespace
}  // namespace nccl_gate
