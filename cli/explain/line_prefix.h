// Who wrote a line and when, from what NCCL, frameworks and launchers put before a message.
#pragma once

#include <optional>
#include <string_view>

#include "cli/explain/log_digest.h"

namespace nccl_gate {

// A LogProcess that owns no text.
struct ProcessView {
  std::string_view host;
  int pid = kUnknown;
  int device = kUnknown;
  int rank = kUnknown;
  int communicator_size = 0;
  int task = kUnknown;
};

// The line around a position in a cleaned log.
class LogLine {
 public:
  static constexpr size_t kMostBefore = 512;
  static constexpr size_t kMostAfter = 512;

  LogLine(std::string_view log, size_t at);

  ProcessView Writer() const;
  // The process that a launcher or the kernel reports on, or else the writer.
  ProcessView Subject() const;
  std::optional<LogTime> Time() const;

 private:
  std::string_view before_;
  std::string_view rest_;  // It goes on past the end of the line.
  bool has_start_ = true;
};

// The number that directly follows the first `label` in the text, or kUnknown.
int NumberAfter(std::string_view text, std::string_view label);

// The host name or address with which the text starts.
std::string_view LeadingHost(std::string_view text);

// The other end that a message names: "node-b" in "closed by remote peer node-b<40031>".
std::string_view PeerIn(std::string_view message);

// "logs/rank-12.err" is rank 12's.
int RankInFileName(std::string_view path);

}  // namespace nccl_gate
