#include "cli/tune/progress_bar.h"

#include <unistd.h>

#include <string>
#include <utility>

#include "absl/strings/str_format.h"
#include "core/base/file.h"
#include "core/base/log.h"

namespace nccl_gate::tune {
namespace {

constexpr int kCells = 30;
constexpr const char* kEraseLine = "\r\x1b[K";

}  // namespace

ProgressBar::ProgressBar() : on_terminal_(isatty(STDERR_FILENO) != 0) {}

ProgressBar::~ProgressBar() {
  if (on_terminal_) WriteAll(STDERR_FILENO, kEraseLine);
}

void ProgressBar::Show(double fraction, std::string_view step) {
  const std::string line = absl::StrFormat("[%-*s] %3.0f%% %s", kCells,
                                           std::string(static_cast<size_t>(fraction * kCells), '#'),
                                           100 * fraction, step);
  const int tenths = static_cast<int>(10 * fraction);
  if (on_terminal_) {
    WriteAll(STDERR_FILENO, kEraseLine + line);
  } else if (std::exchange(logged_tenths_, tenths) != tenths) {
    Log(line);
  }
}

}  // namespace nccl_gate::tune
