#include "core/ipc/descriptor_passing.h"

#include <gtest/gtest.h>
#include <sys/socket.h>

namespace nccl_gate {
namespace {

TEST(Messages, AnAnswerOutlivesAPeerThatLeftOursUnread) {
  int ends[2];
  ASSERT_EQ(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends), 0);
  const UniqueFd ours(ends[0]);
  UniqueFd theirs(ends[1]);
  ASSERT_TRUE(SendValue(ours.get(), 1));
  ASSERT_TRUE(SendValue(theirs.get(), 2));
  theirs.Reset();

  int answer = 0;
  ASSERT_TRUE(ReceiveValue(ours.get(), answer));
  EXPECT_EQ(answer, 2);
  EXPECT_FALSE(ReceiveValue(ours.get(), answer));
}

}  // namespace
}  // namespace nccl_gate
