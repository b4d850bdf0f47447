#pragma once

#include <string_view>

namespace nccl_gate::tune {

// On standard error. Redrawn in place on a terminal; in a log, a line for each tenth.
class ProgressBar {
 public:
  ProgressBar();
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar();

  void Show(double fraction, std::string_view step);

 private:
  bool on_terminal_;
  int logged_tenths_ = -1;
};

}  // namespace nccl_gate::tune
