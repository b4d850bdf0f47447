#include "core/base/log.h"

#include <unistd.h>

#include <mutex>
#include <string>

#include "core/base/file.h"
#include "core/base/signal_shield.h"
#include "core/base/text.h"

namespace nccl_gate {
namespace {

struct Route {
  LogSink sink = nullptr;
  void* context = nullptr;
};

std::mutex route_mutex;
Route route;

}  // namespace

void Log(std::string_view message) {
  const std::string line = "nccl-gate: " + Sanitise(message);
  std::unique_lock lock(route_mutex);
  const Route current = route;
  lock.unlock();
  if (current.sink != nullptr) {
    current.sink(line.c_str(), current.context);
  } else {
    const SignalShield shield(SIGPIPE);
    WriteAll(STDERR_FILENO, line + "\n");
  }
}

void SetLogSink(LogSink sink, void* context) {
  const std::lock_guard lock(route_mutex);
  route = {sink, context};
}

}  // namespace nccl_gate
