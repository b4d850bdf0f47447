#include "core/ipc/offers.h"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include <thread>

#include "core/base/file.h"
#include "core/base/process.h"
#include "core/ipc/descriptor_passing.h"
#include "core/ipc/socket.h"

namespace nccl_gate {
namespace {

using namespace std::chrono_literals;

class OfferedFile : public ::testing::Test {
 protected:
  OfferedFile() {
    const UniqueFd memory(memfd_create("test", MFD_CLOEXEC));
    WriteAll(memory.get(), "contents");
    EXPECT_TRUE(OfferDescriptor(path, memory.get()));
  }
  ~OfferedFile() override { WithdrawDescriptor(path); }

  static bool HoldsInChild(auto body) {
    const pid_t child = fork();
    if (child == 0) _exit(body() ? 0 : 1);
    return AwaitExit(child, Clock::now() + 60s) == 0;
  }

  static size_t OpenDescriptors() { return ListDirectory("/proc/self/fd").size(); }

  const size_t descriptors_before = OpenDescriptors();
  const std::string path = "/dev/shm/nccl-" + std::to_string(getpid());
};

TEST_F(OfferedFile, APeerGetsItEvenFromANonDumpableCreator) {
  prctl(PR_SET_DUMPABLE, 0);
  EXPECT_TRUE(HoldsInChild([&] { return lseek(FetchDescriptor(path).get(), 0, SEEK_END) == 8; }));
  prctl(PR_SET_DUMPABLE, 1);
}

TEST_F(OfferedFile, ANameCannotBeTakenTwice) { EXPECT_FALSE(OfferDescriptor(path, STDIN_FILENO)); }

TEST_F(OfferedFile, APeerCanWithdrawItAndNothingIsLeft) {
  EXPECT_TRUE(HoldsInChild([&] { return WithdrawDescriptor(path); }));
  EXPECT_FALSE(FetchDescriptor(path));
  const Clock::time_point give_up = Clock::now() + 60s;
  while (OpenDescriptors() != descriptors_before && Clock::now() < give_up) {
    std::this_thread::sleep_for(1ms);
  }
  EXPECT_EQ(OpenDescriptors(), descriptors_before);
}

TEST_F(OfferedFile, APeerIsToldWhenTheCreatorCannotAcceptItsCall) {
  // UBSan needs descriptors when a thread starts or ends, so the server's must do neither here.
  ASSERT_TRUE(FetchDescriptor(path));
  ASSERT_TRUE(OfferDescriptor(path + "-2", UniqueFd(memfd_create("test", MFD_CLOEXEC)).get()));
  int go[2];
  ASSERT_EQ(pipe(go), 0);
  const UniqueFd reader(go[0]);
  const UniqueFd writer(go[1]);
  const pid_t peer = fork();
  if (char byte = 0; peer == 0) _exit(read(reader.get(), &byte, 1) == 1 && !FetchDescriptor(path));
  rlimit usual{};
  getrlimit(RLIMIT_NOFILE, &usual);
  const rlimit none{0, usual.rlim_max};
  setrlimit(RLIMIT_NOFILE, &none);
  WriteAll(writer.get(), "x");
  // Left to itself, the peer would wait for a minute.
  const std::optional<int> was_told = AwaitExit(peer, Clock::now() + 40s);
  setrlimit(RLIMIT_NOFILE, &usual);
  EXPECT_EQ(was_told, 1);
  EXPECT_TRUE(WithdrawDescriptor(path + "-2"));
}

TEST_F(OfferedFile, ManyAreServedInAnyOrder) {
  constexpr int kCount = 300;
  const auto name = [&](int index) { return path + "-" + std::to_string(index); };
  for (int index = 0; index < kCount; ++index) {
    const UniqueFd memory(memfd_create("test", MFD_CLOEXEC));
    ASSERT_EQ(ftruncate(memory.get(), index), 0);
    ASSERT_TRUE(OfferDescriptor(name(index), memory.get()));
  }
  for (int step = 0; step < kCount; ++step) {
    const int index = step * 7 % kCount;
    EXPECT_EQ(lseek(FetchDescriptor(name(index)).get(), 0, SEEK_END), index);
    EXPECT_TRUE(WithdrawDescriptor(name(index)));
    EXPECT_FALSE(FetchDescriptor(name(index)));
  }
}

TEST_F(OfferedFile, AClosedStandardStreamStaysClosed) {
  const UniqueFd memory(memfd_create("test", MFD_CLOEXEC));
  const UniqueFd input(dup(STDIN_FILENO));
  close(STDIN_FILENO);
  EXPECT_TRUE(OfferDescriptor(path + "-2", memory.get()));
  const UniqueFd fetched = FetchDescriptor(path + "-2");
  EXPECT_GT(fetched.get(), STDERR_FILENO);
  EXPECT_EQ(fcntl(STDIN_FILENO, F_GETFD), -1);
  EXPECT_TRUE(WithdrawDescriptor(path + "-2"));
  dup2(input.get(), STDIN_FILENO);
}

constexpr uid_t kNobody = 65534;

TEST_F(OfferedFile, AnotherUserGetsNothing) {
  if (geteuid() != 0) GTEST_SKIP() << "only root can become another user";
  const SocketAddress address = SocketAddress::Local(path);
  EXPECT_TRUE(HoldsInChild([&] {
    const UniqueFd connection(socket(AF_UNIX, SOCK_STREAM, 0));
    if (setuid(kNobody) != 0 || connect(connection.get(), address.get(), address.size) != 0)
      return false;
    char fetch = 0;
    SendValue(connection.get(), fetch);
    return !ReceiveValue(connection.get(), fetch);
  }));
}

TEST_F(OfferedFile, ANameThatAnotherUserHasTakenIsNotCalled) {
  if (geteuid() != 0) GTEST_SKIP() << "only root can become another user";
  EXPECT_TRUE(HoldsInChild([&] {
    SocketAddress address = SocketAddress::Local("taken" + path);
    const UniqueFd listener = seteuid(kNobody) == 0 ? Listen(address) : UniqueFd();
    return listener && Dial(address) && seteuid(0) == 0 && !Dial(address) &&
           !ClaimName("taken" + path).socket;
  }));
}

TEST_F(OfferedFile, AForkKeepsNothingOfIt) {
  EXPECT_TRUE(HoldsInChild([&] { return OpenDescriptors() == descriptors_before; }));
}

}  // namespace
}  // namespace nccl_gate
