#include "core/repair/segment_server.h"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <thread>

#include "core/base/file.h"
#include "core/base/process.h"
#include "core/ipc/descriptor_passing.h"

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

TEST_F(Segment, APeerIsToldWhenTheCreatorCannotAcceptItsCall) {
  // UBSan needs descriptors when a thread starts or ends, so the server's must do neither here.
  ASSERT_TRUE(FetchSegment(path));
  ASSERT_TRUE(PublishSegment(path + "-2", UniqueFd(memfd_create("test", MFD_CLOEXEC)).get()));
  int go[2];
  ASSERT_EQ(pipe(go), 0);
  const UniqueFd reader(go[0]);
  const UniqueFd writer(go[1]);
  const pid_t peer = fork();
  if (char byte = 0; peer == 0) _exit(read(reader.get(), &byte, 1) == 1 && !FetchSegment(path));
  rlimit usual{};
  getrlimit(RLIMIT_NOFILE, &usual);
  const rlimit none{0, usual.rlim_max};
  setrlimit(RLIMIT_NOFILE, &none);
  WriteAll(writer.get(), "x");
  // Left to itself, the peer would wait for a minute.
  const std::optional<int> was_told = AwaitExit(peer, Clock::now() + 40s);
  setrlimit(RLIMIT_NOFILE, &usual);
  EXPECT_EQ(was_told, 1);
  EXPECT_TRUE(WithdrawSegment(path + "-2"));
}

TEST_F(Segment, ManyAreServedInAnyOrder) {
  constexpr int kCount = 300;
  const auto name = [&](int index) { return path + "-" + std::to_string(index); };
  for (int index = 0; index < kCount; ++index) {
    const UniqueFd memory(memfd_create("test", MFD_CLOEXEC));
    ASSERT_EQ(ftruncate(memory.get(), index), 0);
    ASSERT_TRUE(PublishSegment(name(index), memory.get()));
  }
  for (int step = 0; step < kCount; ++step) {
    const int index = step * 7 % kCount;
    EXPECT_EQ(lseek(FetchSegment(name(index)).get(), 0, SEEK_END), index);
    EXPECT_TRUE(WithdrawSegment(name(index)));
    EXPECT_FALSE(FetchSegment(name(index)));
  }
}

TEST_F(Segment, AClosedStandardStreamStaysClosed) {
  const UniqueFd memory(memfd_create("test", MFD_CLOEXEC));
  const UniqueFd input(dup(STDIN_FILENO));
  close(STDIN_FILENO);
  EXPECT_TRUE(PublishSegment(path + "-2", memory.get()));
  const UniqueFd fetched = FetchSegment(path + "-2");
  EXPECT_GT(fetched.get(), STDERR_FILENO);
  EXPECT_EQ(fcntl(STDIN_FILENO, F_GETFD), -1);
  EXPECT_TRUE(WithdrawSegment(path + "-2"));
  dup2(input.get(), STDIN_FILENO);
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
