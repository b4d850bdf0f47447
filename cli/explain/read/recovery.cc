#include "cli/explain/read/recovery.h"

namespace nccl_gate {

bool IsFollowedByProgress(const LogPlace& place) {
  return !IsException(place.around().text()) && ShowsProgress(place);
}

bool ShowsProgress(const LogPlace& place) {
  static const Pattern kFailure(
      R"(Traceback \(|terminate called|\w(?:Error|Exception): |Watchdog)");
  // A trainer's step, tqdm's count, the epoch of Hugging Face's trainer, and vLLM's and SGLang's
  // lines while they decode.
  static const Pattern kProgress(
      R"((?:\b|_)(?:[Ss]tep|[Ii]ter|[Ii]teration)['"]?[ :=\[]{1,3}\d+|\| \d+/\d+ \[|'epoch': [\d.]+|)"
      R"(generation throughput: [1-9][\d.]*|Decode batch.*?#token: \d+)");
  std::string_view text = place.after();
  text.remove_prefix(UpToLineEnd(text).size());
  // Python's standard output often comes out only after the error that ended it.
  if (const auto failure = kFailure.Find(text)) text = {text.begin(), (*failure)[0].begin()};
  // Other ranks may still report the step in which this one failed.
  std::string_view first;
  while (const auto step = kProgress.Next(text)) {
    if (!first.empty() && (*step)[0] != first) return true;
    first = (*step)[0];
    text.remove_prefix(UpToLineEnd(text).size());
  }
  return false;
}

bool AnnouncesRetry(const LogPlace& place) {
  static const Pattern kRetry(R"([Rr]etrying|[Ff]alling back|[Ss]kipping|[Tt]rying again)");
  return kRetry.IsIn(LogMessage::Around(place.log, place.at).text) &&
         !IsException(place.around().text());
}

}  // namespace nccl_gate
