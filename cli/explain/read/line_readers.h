// Readers of the lines that say more than a signature can tell. Each file has one program's.
#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "cli/explain/read/digest_writer.h"

namespace nccl_gate {

struct LineReader {
  std::string_view phrases;  // Separated by '|', of at least eight bytes each.
  // Its second argument is the text after the phrase.
  std::function<void(const LogPlace&, std::string_view)> read;
  // It uses no regular expression, so it can take every line of a flood.
  bool is_quick = false;
};
using LineReaders = std::vector<LineReader>;

// Releases, ranks, settings and addresses, from NCCL and the launchers.
LineReaders SetupReaders(DigestWriter& writer);
// The gate's own lines, and those of `nccl-gate status`.
LineReaders GateReaders(DigestWriter& writer);
// PyTorch's watchdog, and the others that wait for ranks.
LineReaders WatchdogReaders(DigestWriter& writer);
// The text of `ncclras`.
LineReaders RasReaders(DigestWriter& writer);
// The driver's Xid lines.
LineReaders XidReaders(DigestWriter& writer);
// nvidia-smi and collect_env.
LineReaders MachineReaders(DigestWriter& writer);
inline constexpr std::string_view kCrashPhrases =
    "Segmentation fault|Segfault encountered|(SIGSEGV)|signal SIGSEGV|SIGSEGV received|"
    "exitcode: -11)|corrupted unsorted chunks|double free or corruption|free(): invalid |"
    "malloc(): invalid |malloc(): corrupted|corrupted size vs. prev_size|"
    "corrupted double-linked list";
// py-spy's dumps, and the backtraces that follow those phrases.
LineReaders StackReaders(DigestWriter& writer);
// Python's exceptions that have nothing to do with the GPUs or the other ranks.
LineReaders ExceptionReaders(DigestWriter& writer);

// A rank that does not answer RAS.
void NoteRasMissingRank(DigestWriter& writer, Identity who, bool is_dead, Excerpt evidence);

}  // namespace nccl_gate
