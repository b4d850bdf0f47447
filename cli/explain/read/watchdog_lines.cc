#include <memory>
#include <tuple>
#include <utility>

#include "cli/explain/read/line_readers.h"
#include "cli/explain/read/torch_calls.h"

namespace nccl_gate {
namespace {

// PyTorch prints "none" as -1, with or without a sign.
uint64_t CountOf(std::string_view digits) {
  const auto count = NumberOr<uint64_t>(digits, 0);
  return count > INT64_MAX ? 0 : count;
}

class WatchdogLines {
 public:
  explicit WatchdogLines(DigestWriter& writer) : writer_(writer) {}

  void ReadWork(const LogPlace& place, std::string_view text) {
    // A mail program may have wrapped the line, and early releases give no sizes.
    static const Pattern kWork(
        R"(^(\d+),\s+OpType=(\w+),\s+(?:NumelIn=(-?\d+),\s+NumelOut=(-?\d+),\s+|TensorShape=\S+?\],\s+)?)"
        R"(Timeout\(ms\)=(\d+)\)\s+(?:ran\s+for\s+(\d+)|timed out))");
    // NCCL's words come on a later line, which does not name the rank.
    static const Pattern kTruncated(
        R"(^[^\n]*async exception(?:[^\n]*\n){1,3}[^\n]*message truncated : receiving)");
    if (kTruncated.IsIn(text)) writer_.NoteSign(kSentTooMuch, place);
    const auto work = kWork.Find(text);
    if (!work) return;
    RankReport report{.source = RankReport::kTimeout, .is_waiting = true};
    const auto [call, is_comparable] =
        CallOfTorch((*work)[2], NumberOr((*work)[3], Call::kUnknownCount),
                    NumberOr((*work)[4], Call::kUnknownCount));
    report.at = {CountOf((*work)[1]), call};
    // Without sizes, the kinds can still differ.
    const bool has_only_kind =
        (*work)[3].empty() && call.kind != Call::kNone && !call.is_point_to_point();
    if (has_only_kind) report.at.call.count = Call::kUnknownCount;
    if (is_comparable || has_only_kind) report.comparable = {report.at};
    report.seconds = static_cast<double>(CountOf((*work)[(*work)[6].empty() ? 5 : 6])) / 1000;
    if (report.at.number == 1) writer_.NoteSign(kFirstCollectiveTimeout, place);
    NoteBusyRank(report, place);
    Note(std::move(report), place);
  }

  // A rank prints these for a call that has failed, and when another rank's has.
  void ReadCounts(const LogPlace& place, std::string_view text) {
    static const Pattern kCounts(R"(^(-?\d+),\s+last\s+completed\s+(?:NCCL\s+)?work:\s+(-?\d+))");
    static const Pattern kFailed(R"(work(?: sequence id)?: (\d+)(?:,| PG status:)\s+last $)");
    const auto counts = kCounts.Find(text);
    if (!counts) return;
    const uint64_t enqueued = CountOf((*counts)[1]);
    const uint64_t completed = CountOf((*counts)[2]);
    const auto failed = kFailed.Find(place.before(80));
    RankReport report{.source = RankReport::kCounts, .is_waiting = failed || enqueued > completed};
    report.at.number = failed ? CountOf((*failed)[1]) : std::min(enqueued, completed + 1);
    Note(std::move(report), place);
  }

 private:
  // One rank prepares the data or evaluates while the others wait at a barrier. Its progress bar
  // is then unfinished, and about as old as their wait.
  void NoteBusyRank(const RankReport& report, const LogPlace& place) {
    static const Pattern kBar(R"((\d+)/(\d+) \[(?:(\d+):)?(\d+):(\d+)<)");
    const Call& call = report.at.call;
    if (has_seen_timeout_ || call.kind != Call::kAllReduce || call.count != 1) return;
    has_seen_timeout_ = true;
    std::optional<Pattern::Groups> bar;
    for (std::string_view before = place.before(); const auto next = kBar.Next(before);) bar = next;
    if (!bar || (*bar)[1] == (*bar)[2]) return;
    double seconds = 0;
    for (size_t part = 3; part <= 5; ++part) seconds = 60 * seconds + NumberOr((*bar)[part], 0);
    if (seconds < 0.75 * report.seconds || seconds > 1.1 * report.seconds) return;
    writer_.NoteAlone(
        {.cause = Cause("rank-stalled"),
         .signature = nullptr,
         .certainty = Certainty::kLikelyEffect,
         .detail = "the progress bar before it shows a rank that was at work during that wait",
         .remedy =
             "do that work before the job or on every rank, or raise the process group's timeout"},
        writer_.MessageAt(place));
  }

  // "[PG ID 2 PG GUID 3(tp) Rank 1]", "[PG 3 Rank 1]" or "[Rank 1]".
  static void ReadLabels(std::string_view before, RankReport& report) {
    static const Pattern kLabel(
        R"(\[(?:PG (?:ID \d+ PG GUID )?(\w{1,64}) ?(?:\([^)]*\))? )?Rank (\d+)\]|WorkNCCL\(|completed )");
    while (const auto label = kLabel.Next(before)) {
      // What stands before another message's end is that message's.
      if ((*label)[2].empty()) report.group.clear();
      if (!(*label)[1].empty()) report.group = (*label)[1];
      report.rank = NumberOr((*label)[2], kUntold);
    }
  }

  void Note(RankReport report, const LogPlace& place) {
    const std::string_view line = place.around().before();
    ReadLabels(line, report);
    if (report.rank == kUntold && line.size() < 64) ReadLabels(place.before(256), report);
    if (report.rank == kUntold || report.rank >= kLargestJob) return;
    ProcessView process = place.around().Writer();
    if (process.rank == kUntold && process.task == kUntold) process.task = report.rank;
    report.evidence = DigestWriter::ExcerptAt(place, writer_.Intern(process),
                                              LogMessage::Around(place.log, place.at).text);
    std::vector<RankReport>& reports = writer_.digest.reports;
    const std::tuple key(report.evidence.process, report.source, report.group, report.rank);
    const auto known = index_.find(key);
    if (known == index_.end()) {
      if (!writer_.HasRoomFor(1)) return;
      index_.emplace(key, reports.size());
      reports.push_back(std::move(report));
      return;
    }
    // The calls that are queued behind one that hangs time out too, just after it.
    RankReport& earlier = reports[known->second];
    const auto& [was, is] = std::tie(earlier.evidence.time, report.evidence.time);
    const bool is_another_hang =
        was && is && SecondsBetween(*was, *is) > std::max(report.seconds, 300.0);
    if (is_another_hang || report.at.number < earlier.at.number) earlier = std::move(report);
  }

  DigestWriter& writer_;
  bool has_seen_timeout_ = false;
  std::map<std::tuple<uint32_t, RankReport::Source, std::string, int>, size_t> index_;
};

// Some programs find the late ranks themselves. The pattern's group is the first of them.
LineReader LateRankReader(DigestWriter& writer, std::string_view phrase, const char* pattern) {
  const auto late = std::make_shared<Pattern>(pattern);
  return {phrase,
          [&writer, late, is_noted = false](const LogPlace& place, std::string_view) mutable {
            if (std::exchange(is_noted, true)) return;
            const size_t before = place.before(64).size();
            const auto found = late->Find(place.log.substr(place.at - before, before + 512));
            writer.NoteAlone({.cause = Cause("rank-stalled"),
                              .signature = nullptr,
                              .certainty = Certainty::kLikelyEffect,
                              .named = {.rank = found ? NumberOr((*found)[1], kUntold) : kUntold}},
                             writer.MessageAt(place));
          }};
}

}  // namespace

LineReaders WatchdogReaders(DigestWriter& writer) {
  const auto lines = std::make_shared<WatchdogLines>(writer);
  return {
      {"WorkNCCL(SeqNum=", std::bind_front(&WatchdogLines::ReadWork, lines)},
      {"enqueued work: |enqueued NCCL work: ", std::bind_front(&WatchdogLines::ReadCounts, lines)},
      LateRankReader(writer, "failed to pass monitoredBarrier", R"(Ranks? (\d+)[\d, ]* failed to)"),
      // TORCH_NCCL_DESYNC_DEBUG's report.
      LateRankReader(writer, "didn't join collective #", R"(\[(\d+)[\d, ]*\] (?:finished|didn't))"),
      // Horovod's.
      LateRankReader(
          writer, "waiting for remainder of ranks",
          R"((?:(?:Stalled|Missing) ranks:\s*(?:\[[\d,]+\]<\w+>:)?|\[missing ranks: )(\d+)[:!,\]])")};
}

}  // namespace nccl_gate
