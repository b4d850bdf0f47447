#include "core/base/log.h"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <mutex>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "core/base/file.h"

namespace nccl_gate {
namespace {

struct Route {
  LogSink sink = nullptr;
  void* context = nullptr;
};

std::mutex route_mutex;
Route route;

// A closed pipe on standard error must not kill a host that would never have written to it.
void WriteWithoutSigpipe(std::string_view text) {
  sigset_t pipe_signal;
  sigset_t previous;
  sigemptyset(&pipe_signal);
  sigaddset(&pipe_signal, SIGPIPE);
  pthread_sigmask(SIG_BLOCK, &pipe_signal, &previous);
  if (!WriteAll(STDERR_FILENO, text) && errno == EPIPE) {
    const timespec now{};
    sigtimedwait(&pipe_signal, nullptr, &now);
  }
  pthread_sigmask(SIG_SETMASK, &previous, nullptr);
}

}  // namespace

void Log(std::string_view message) {
  std::string line = absl::StrCat("nccl-gate: ", message);
  std::replace_if(line.begin(), line.end(), absl::ascii_iscntrl, ' ');
  std::unique_lock lock(route_mutex);
  const Route current = route;
  lock.unlock();
  if (current.sink != nullptr) {
    current.sink(line.c_str(), current.context);
  } else {
    WriteWithoutSigpipe(line + "\n");
  }
}

void SetLogSink(LogSink sink, void* context) {
  const std::lock_guard lock(route_mutex);
  route = {sink, context};
}

}  // namespace nccl_gate
