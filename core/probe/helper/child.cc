#include "core/probe/helper/child.h"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <system_error>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "core/base/boundary.h"
#include "core/base/file.h"
#include "core/base/process.h"
#include "core/base/thread.h"
#include "core/facts/facts_json.h"
#include "core/ipc/descriptor_passing.h"

namespace nccl_gate {
namespace {

constexpr std::chrono::milliseconds kTick(20);
constexpr size_t kTextChunk = 16384;

}  // namespace

Patience::Patience(std::vector<pid_t> children, std::chrono::milliseconds limit)
    : children_(std::move(children)) {
  left_ = limit - TimeSpentWaitingForCpu();
}

std::chrono::nanoseconds Patience::TimeSpentWaitingForCpu() const {
  std::chrono::nanoseconds total{};
  for (const pid_t child : children_) {
    const std::vector<std::string> fields =
        absl::StrSplit(ReadSystemFile(absl::StrCat("/proc/", child, "/schedstat")), ' ');
    if (int64_t waited = 0; fields.size() > 1 && absl::SimpleAtoi(fields[1], &waited)) {
      total += std::chrono::nanoseconds(waited);
    }
  }
  return total;
}

bool Patience::AwaitReadable(int socket) {
  // Standard output carries the result: when its reader has gone, there is no one to work for.
  pollfd watched[] = {{socket, POLLIN}, {STDOUT_FILENO, 0}};
  while (poll(watched, 2, kTick.count()) <= 0) {
    left_ -= kTick;
    if (left_.count() <= 0 && (left_ + TimeSpentWaitingForCpu()).count() <= 0) return false;
  }
  if ((watched[1].revents & POLLERR) != 0) throw std::runtime_error("the caller has gone");
  return true;
}

Child::Child(const std::function<void(int socket)>& body) {
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0) {
    throw std::system_error(errno, std::generic_category(), "socketpair");
  }
  socket_.Reset(ends[0]);
  const UniqueFd far_end(ends[1]);
  const pid_t parent = getpid();
  pid_ = fork();
  if (pid_ < 0) throw std::system_error(errno, std::generic_category(), "fork");
  if (pid_ > 0) return;

  prctl(PR_SET_PDEATHSIG, SIGKILL);
  socket_.Reset();
  // Whatever the driver prints must not get into the result.
  dup2(STDERR_FILENO, STDOUT_FILENO);
  if (getppid() == parent) AtBoundary([&] { body(far_end.get()); });
  _exit(0);
}

Child::~Child() {
  Kill();
  // Waiting means that its GPU memory is free before the job measures what it has.
  AwaitExit(pid_, Clock::now() + std::chrono::seconds(5));
}

bool Child::DiedOfSignal() const {
  siginfo_t info{};
  AwaitCondition(
      [&] {
        return waitid(P_PID, pid_, &info, WEXITED | WNOHANG | WNOWAIT) != 0 || info.si_pid != 0;
      },
      std::chrono::seconds(5));
  // SIGKILL comes from outside, as when memory runs out.
  return info.si_pid != 0 && info.si_code != CLD_EXITED && info.si_status != SIGKILL;
}

void Child::Kill() const { kill(pid_, SIGKILL); }

void SendMachine(int socket, const Machine& machine) {
  const std::string text = MachineToText(machine);
  bool sent = SendValue(socket, text.size());
  for (size_t at = 0; sent && at < text.size(); at += kTextChunk) {
    const std::span chunk(&text[at], std::min(kTextChunk, text.size() - at));
    sent = SendMessage(socket, std::as_bytes(chunk));
  }
}

std::optional<Machine> ReceiveMachine(int socket) {
  size_t size = 0;
  if (!ReceiveValue(socket, size)) return std::nullopt;
  std::string text(size, '\0');
  for (size_t at = 0; at < size; at += kTextChunk) {
    const std::span<char> chunk(&text[at], std::min(kTextChunk, size - at));
    if (!ReceiveMessage(socket, std::as_writable_bytes(chunk))) return std::nullopt;
  }
  return MachineFromText(text);
}

}  // namespace nccl_gate
