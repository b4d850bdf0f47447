#include "cli/explain/read/line_readers.h"
#include "cli/explain/read/recovery.h"

namespace nccl_gate {
namespace {

// Words about GPUs, connections or a process's clean-up tell of another failure. Most libraries
// report their failures as a RuntimeError, so it counts only with words about tensors.
bool IsOfTheProgram(std::string_view text) {
  static const Pattern kOfTheJob(
      R"((?i)nccl|gloo|cuda[ _]|cudnn|cublas|nvml|nvshmem|\bgpus?\b|driver|socket|connect|time[d ]*out|)"
      R"(of memory|shared memory|allocate|process ?group|rendezvous|\.so\b|/dev/|/psm_|/sem\.|/mp-|)"
      R"(signal|NoneType.*(?:kill|close)|)"
      R"(child process|closed file|Errno (?:32|9|11|98|99|1\d\d)\]|^\w+: *$)");
  static const Pattern kAboutTensors(
      R"((?i)tensor|shape|\bsizes?\b|dtype|scalar type|dimension|state_dict|backward|\bgrad|)"
      R"(inplace|variable ready only once|PytorchStreamReader)");
  return !kOfTheJob.IsIn(text) && (!text.starts_with("RuntimeError") || kAboutTensors.IsIn(text));
}

// Python prints an exception at the start of a line, so only a launcher's prefix can precede it.
bool EndsATraceback(const LogPlace& place) {
  static const Pattern kPrefix(R"((?:^|[\])|>:.\v]|\dZ) ?$)");
  static const Pattern kWarning("WARNING|Warning|INFO|DEBUG");
  const std::string_view before = place.around().before();
  return kPrefix.IsIn(before) && !kWarning.IsIn(before);
}

// Python reports the exceptions of destructors, exit handlers and loggers, and goes on.
bool IsIgnoredByPython(const LogPlace& place) {
  static const Pattern kIgnored("Exception ignored|in __del__|atexit|Logging error");
  return kIgnored.IsIn(place.before());
}

void ReadException(DigestWriter& writer, Allowance& allowance, const LogPlace& place) {
  if (!EndsATraceback(place) || IsIgnoredByPython(place) ||
      !IsOfTheProgram(UpToLineEnd(place.after(LogMessage::kMostAfter))))
    return;
  std::optional<Excerpt>& first = writer.digest.endings.back().exception;
  // Only a program that goes on can raise so many that the allowance runs out.
  if (!allowance.Take(place) || ShowsProgress(place)) {
    first.reset();
  } else if (!first || place.line - first->line > kMostLinesAfterAnException) {
    first = writer.MessageAt(place);
  }
}

}  // namespace

LineReaders ExceptionReaders(DigestWriter& writer) {
  return {
      {"AssertionError|AttributeError: |CheckpointError: |FileExistsError: |FileNotFoundError: |"
       "ImportError: |IndexError: |IsADirectoryError: |JSONDecodeError: |KeyError: |"
       "ModuleNotFoundError: |NameError: |NotADirectoryError: |NotImplementedError|OSError: |"
       "OverflowError: |PermissionError: |RecursionError: |RuntimeError: |TypeError: |"
       "UnboundLocalError: |UnicodeDecodeError: |UnidentifiedImageError: |ValueError: |"
       "ZeroDivisionError: ",
       [&writer, allowance = RecoveryAllowance()](const LogPlace& place, std::string_view) mutable {
         ReadException(writer, allowance, place);
       }}};
}

}  // namespace nccl_gate
