#include <gtest/gtest.h>
#include <sys/resource.h>

#include "core/repair/apply.h"

namespace nccl_gate {
namespace {

TEST(Memlock, TheSoftLimitIsRaisedToTheHardOne) {
  rlimit limit{};
  ASSERT_EQ(getrlimit(RLIMIT_MEMLOCK, &limit), 0);
  limit.rlim_cur = 0;
  ASSERT_EQ(setrlimit(RLIMIT_MEMLOCK, &limit), 0);

  const std::optional<Module> self = Module::Containing(reinterpret_cast<void*>(ApplyRepair));
  ASSERT_TRUE(self && ApplyRepair(Repair::kMemlock, *self).ok());
  ASSERT_EQ(getrlimit(RLIMIT_MEMLOCK, &limit), 0);
  EXPECT_EQ(limit.rlim_cur, limit.rlim_max);
}

}  // namespace
}  // namespace nccl_gate
