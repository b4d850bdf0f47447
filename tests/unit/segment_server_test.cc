#include "core/repair/segment_server.h"

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <thread>

#include "core/base/descriptor_passing.h"
#include "core/base/file.h"
#include "core/base/process.h"

namespace nccl_gate {
namespace {

using namespace std::chrono_literals;

class Segment : public ::testing::Test {
 protected:
  Segment() {
    const UniqueFd memory(memfd_create("test", MFD_CLOEXEC));
    WriteAll(memory.get(), "contents");
    EXPECT_TRUE(PublishSegment(path, memory.get()));
  }
  ~Segment() override { WithdrawSegment(path); }

  static bool HoldsInChild(auto body) {
    const pid_t child = fork();
    if (child == 0) _exit(body() ? 0 : 1);
    return AwaitExit(child, Clock::now() + 60s) == 0;
  }

  static size_t OpenDescriptors() { return ListDirectory("/proc/self/fd").size(); }

  const size_t descriptors_before = OpenDescriptors();
  const std::string path = "/dev/shm/nccl-" + std::to_string(getpid());
};

TEST_F(Segment, APeerGetsItEvenFromANonDumpableCreator) {
  prctl(PR_SET_DUMPABLE, 0);
  EXPECT_TRUE(HoldsInChild([&] { return lseek(FetchSegment(path).get(), 0, SEEK_END) == 8; }));
  prctl(PR_SET_DUMPABLE, 1);
}

TEST_F(Segment, ANameCannotBeTakenTwice) { EXPECT_FALSE(PublishSegment(path, STDIN_FILENO)); }

TEST_F(Segment, APeerCanWithdrawItAndNothingIsLeft) {
  EXPECT_TRUE(HoldsInChild([&] { return WithdrawSegment(path); }));
  EXPECT_FALSE(FetchSegment(path));
  const Clock::time_point give_up = Clock::now() + 60s;
  while (OpenDescriptors() != descriptors_before && Clock::now() < give_up) {
    std::this_thread::sleep_for(1ms);
  }
  EXPECT_EQ(OpenDescriptors(), descriptors_before);
}

TEST_F(Segment, AnotherUserGetsNothing) {
  if (geteuid() != 0) GTEST_SKIP() << "only root can become another user";
  EXPECT_TRUE(HoldsInChild([&] {
    constexpr uid_t kNobody = 65534;
    sockaddr_un address{.sun_family = AF_UNIX};
    const size_t length = ("nccl-gate/0" + path).copy(address.sun_path + 1, 100);
    const UniqueFd connection(socket(AF_UNIX, SOCK_SEQPACKET, 0));
    if (setuid(kNobody) != 0 || connect(connection.get(), reinterpret_cast<sockaddr*>(&address),
                                        offsetof(sockaddr_un, sun_path) + 1 + length) != 0) {
      return false;
    }
    char fetch = 0;
    SendValue(connection.get(), fetch);
    return !ReceiveValue(connection.get(), fetch);
  }));
}

}  // namespace
}  // namespace nccl_gate
