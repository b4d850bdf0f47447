#include "core/base/process.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <string_view>
#include <thread>

#include "absl/cleanup/cleanup.h"
#include "core/base/file.h"
#include "core/base/text.h"

namespace nccl_gate {
namespace {

using namespace std::chrono_literals;

constexpr size_t kOutputLimit = 64 * kMiB;
// A process stuck inside the driver can outlast SIGKILL.
constexpr auto kKillPatience = 2s;

std::vector<std::string> ChangedEnvironment(const EnvironmentChanges& changes) {
  std::vector<std::string> entries;
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    if (!changes.contains(std::string(text.substr(0, text.find('='))))) entries.emplace_back(text);
  }
  for (const auto& [name, value] : changes) {
    if (value) entries.push_back(name + "=" + *value);
  }
  return entries;
}

std::vector<char*> NullTerminated(const std::vector<std::string>& strings) {
  std::vector<char*> pointers(strings.size() + 1);
  std::ranges::transform(strings, pointers.begin(),
                         [](const std::string& text) { return const_cast<char*>(text.c_str()); });
  return pointers;
}

bool MakePipe(UniqueFd& reader, UniqueFd& writer) {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) return false;
  reader.Reset(ends[0]);
  writer.Reset(ends[1]);
  return reader && writer;
}

void ReadSome(UniqueFd& fd, std::string& text) {
  char buffer[8192];
  const ssize_t count = TEMP_FAILURE_RETRY(read(fd.get(), buffer, sizeof buffer));
  if (count <= 0) {
    fd.Reset();
  } else if (text.size() < kOutputLimit) {
    text.append(buffer, count);
  }
}

bool HasEnded(pid_t pid) {
  siginfo_t info{};
  return waitid(P_PID, pid, &info, WEXITED | WNOHANG | WNOWAIT) != 0 || info.si_pid != 0;
}

int KillGroup(pid_t pid) {
  kill(-pid, SIGKILL);
  return AwaitExit(pid, Clock::now() + kKillPatience).value_or(128 + SIGKILL);
}

}  // namespace

absl::StatusOr<Process> Process::Start(const Command& command) {
  UniqueFd output, output_writer, errors, errors_writer;
  if (!MakePipe(output, output_writer) || !MakePipe(errors, errors_writer)) {
    return ErrnoError("pipe");
  }

  posix_spawn_file_actions_t actions;
  posix_spawnattr_t attributes;
  posix_spawn_file_actions_init(&actions);
  posix_spawnattr_init(&attributes);
  const absl::Cleanup destroy = [&] {
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
  };
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, command.input_file.c_str(), O_RDONLY, 0);
  posix_spawn_file_actions_adddup2(&actions, output_writer.get(), STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, errors_writer.get(), STDERR_FILENO);
  sigset_t signals;
  sigemptyset(&signals);
  posix_spawnattr_setsigmask(&attributes, &signals);
  sigfillset(&signals);
  posix_spawnattr_setsigdefault(&attributes, &signals);
  posix_spawnattr_setflags(&attributes,
                           POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);

  const std::vector<std::string> environment = ChangedEnvironment(command.environment);
  pid_t pid = -1;
  errno = posix_spawnp(&pid, command.argv.at(0).c_str(), &actions, &attributes,
                       NullTerminated(command.argv).data(), NullTerminated(environment).data());
  if (errno != 0) return ErrnoError(command.argv[0]);
  return Process(pid, std::move(output), std::move(errors));
}

Process::Process(pid_t pid, UniqueFd output, UniqueFd errors)
    : pid_(pid), output_(std::move(output)), errors_(std::move(errors)) {}

Process::Process(Process&& other) noexcept
    : pid_(std::exchange(other.pid_, -1)),
      output_(std::move(other.output_)),
      errors_(std::move(other.errors_)) {}

Process::~Process() {
  if (pid_ > 0) KillGroup(pid_);
}

Completed Process::Finish(Clock::time_point deadline, const std::function<void()>& tick) {
  Completed result;
  // The end of the pipes is not enough: a grandchild, or a fork of the host, may hold them open.
  for (bool ended = false; (output_ || errors_) && Clock::now() < deadline;) {
    if (tick) tick();
    pollfd pipes[] = {{output_.get(), POLLIN}, {errors_.get(), POLLIN}};
    if (poll(pipes, 2, ended ? 0 : 100) <= 0) {
      if (ended) break;
      ended = HasEnded(pid_);
      continue;
    }
    if (pipes[0].revents != 0) ReadSome(output_, result.output);
    if (pipes[1].revents != 0) ReadSome(errors_, result.errors);
  }
  const pid_t pid = std::exchange(pid_, -1);
  const std::optional<int> status = AwaitExit(pid, deadline);
  result.timed_out = !status;
  result.status = status ? *status : KillGroup(pid);
  return result;
}

absl::Status RaiseSoftLimit(int resource) {
  rlimit limit{};
  if (getrlimit(resource, &limit) != 0) return ErrnoError("getrlimit");
  limit.rlim_cur = limit.rlim_max;
  return setrlimit(resource, &limit) == 0 ? absl::OkStatus() : ErrnoError("setrlimit");
}

absl::StatusOr<Completed> RunCommand(const Command& command, Clock::duration limit,
                                     const std::function<void()>& tick) {
  absl::StatusOr<Process> process = Process::Start(command);
  if (!process.ok()) return process.status();
  return process->Finish(Clock::now() + limit, tick);
}

absl::Status ReplaceThisProcess(const Command& command) {
  const std::vector<std::string> environment = ChangedEnvironment(command.environment);
  execvpe(command.argv.at(0).c_str(), NullTerminated(command.argv).data(),
          NullTerminated(environment).data());
  return ErrnoError(command.argv[0]);
}

std::optional<int> AwaitExit(pid_t pid, Clock::time_point deadline) {
  for (;;) {
    int status = 0;
    const pid_t ended = waitpid(pid, &status, WNOHANG);
    if (ended < 0) return -1;
    if (ended == pid) return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
    if (Clock::now() >= deadline) return std::nullopt;
    std::this_thread::sleep_for(1ms);
  }
}

}  // namespace nccl_gate
