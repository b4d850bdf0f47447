#include "cli/explain/relevance.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "cli/explain/read/log_files.h"

namespace nccl_gate {
namespace {

constexpr double kMinute = 60;
constexpr double kHour = 60 * kMinute;
// A rank can work this long after another has failed, before it comes to wait for it.
constexpr double kLongestStep = 15 * kMinute;
// The kernel may report a fault only after a timeout of its own.
constexpr double kKernelDelay = 5 * kMinute;
constexpr double kFarthestZone = 14 * kHour + kLongestStep;

std::string DescribeSpan(double seconds) {
  if (seconds >= 48 * kHour) return absl::StrFormat("%.0f days", seconds / (24 * kHour));
  if (seconds >= 2 * kHour) return absl::StrFormat("%.0f hours", seconds / kHour);
  return absl::StrFormat("%.0f minutes", seconds / kMinute);
}

bool IsEffect(const Match& match) { return match.certainty >= Certainty::kCertainEffect; }

bool HasSucceeded(const LogDigest& digest) {
  const auto all = [&](auto test) { return std::ranges::all_of(digest.endings, test); };
  const auto any = [&](auto member) { return std::ranges::any_of(digest.endings, member); };
  if (std::ranges::any_of(digest.reports, &RankReport::is_waiting)) return false;
  if (any(&FileEnding::success))
    return all([](const FileEnding& file) { return file.failure <= file.success; });
  return any(&FileEnding::teardown) && !any(&FileEnding::failure);
}

class Relevance {
 public:
  Relevance(const LogDigest& digest, const Job& job)
      : digest_(digest),
        job_(job),
        has_succeeded_(HasSucceeded(digest)),
        end_(digest.last_failure) {
    for (const RankReport& report : digest.reports) waited_ = std::max(waited_, report.seconds);
    for (const Match& match : digest.matches) {
      if (match.source == Match::kKernel || match.count == 0) continue;
      has_job_ = true;
      has_kill_ |= match.cause == Cause("rank-lost") && match.certainty == Certainty::kLikely;
      const bool is_job_end = match.cause == Cause("job-ended");
      was_ended_ |= is_job_end;
      if ((is_job_end || (match.is_fatal && !IsEffect(match))) && match.latest &&
          (!end_ || SecondsBetween(*end_, *match.latest) > 0))
        end_ = match.latest;
    }
    for (size_t sign = 0; sign < kSignCount; ++sign)
      has_job_ |= kFailureSigns[sign] && digest.signs[sign];
    has_job_ |= !digest.reports.empty();
    // A failure is not over until its last message, and began no later than its first.
    for (const Match& match : digest.matches) {
      if (match.source != Match::kKernel && match.count != 0) NoteStart(match.excerpt.time);
    }
    for (size_t sign = 0; sign < kSignCount; ++sign) {
      if (kFailureSigns[sign] && digest.signs[sign]) NoteStart(digest.signs[sign]->time);
    }
  }

  bool has_succeeded() const { return has_succeeded_; }

  // Whether the job must have gone on after that time.
  bool IsStale(const std::optional<LogTime>& time) const {
    return Before(time) > waited_ + (waited_ > 0 ? kLongestStep : kHour);
  }

  // Empty if the match counts.
  std::string ReasonAgainst(const Match& match) {
    const LogProcess& who = digest_.processes[match.excerpt.process].who;
    const FileEnding& ending = digest_.endings[who.file];
    const uint64_t good_end = std::max(ending.success, ending.teardown);
    if (has_succeeded_ && (good_end == 0 || match.excerpt.line < good_end))
      return "the job finished";
    if (match.source == Match::kKernel) return ReasonAgainstKernelLine(match);
    // A job that hangs with no timeout can wait for the scheduler for days.
    const bool may_have_hung = was_ended_ && waited_ == 0 && match.is_fatal;
    return IsStale(match.latest) && !may_have_hung ? DescribeDistance(match) : "";
  }

  // For a match that counts.
  Certainty Weigh(const Match& match) {
    if (match.source != Match::kKernel || !has_job_) return match.certainty;
    const Identity& where = job_.processes[match.excerpt.process];
    const bool is_timed = match.latest && end_;
    if (!is_timed) {
      Note(absl::StrCat("The kernel's clock in ", FileOf(match),
                        " cannot be compared with the job's, ",
                        match.latest ? "whose failure has no time" : "since its lines have no date",
                        ", so that line may be about another job.",
                        match.latest ? "" : " `dmesg -T` gives dates."));
    }
    // The kernel kills for memory all the time, so that needs a rank that died.
    if (match.cause == Cause("host-memory-full") && where.rank == kUntold && !has_kill_)
      return is_timed ? Certainty::kLikely : Certainty::kLikelyEffect;
    const bool is_placed = job_.all_hosts.contains(where.host) || where.rank != kUntold ||
                           (where.host.empty() && job_.all_hosts.size() <= 1);
    return is_timed && is_placed ? match.certainty : std::max(match.certainty, Certainty::kLikely);
  }

  std::vector<std::string> notes;

 private:
  // The seconds from that time to the end of the failure. Zero if either is not known.
  double Before(const std::optional<LogTime>& time) const {
    return time && end_ ? SecondsBetween(*time, *end_) : 0;
  }

  void NoteStart(const std::optional<LogTime>& time) {
    if (!IsStale(time)) lasted_ = std::max(lasted_, Before(time));
  }

  void Note(std::string note) {
    constexpr size_t kMostNotes = 3;
    if (notes.size() < kMostNotes && std::ranges::count(notes, note) == 0)
      notes.push_back(std::move(note));
  }

  std::string FileOf(const Match& match) const {
    const std::string& path = digest_.files[digest_.processes[match.excerpt.process].who.file];
    return path == "-" ? "standard input" : cli::ShowPath(path);
  }

  std::string DescribeDistance(const Match& match) const {
    const double before = Before(match.latest);
    return absl::StrCat("it is ", DescribeSpan(std::abs(before)), before > 0 ? " before" : " after",
                        " the failure");
  }

  // A container has a name of its own, and a part of a job's logs names only some of its hosts.
  bool KnowsAllHosts() const {
    static const Pattern kContainer("^[0-9a-f]{12}$");
    const auto is_container = [](const std::string& host) { return kContainer.IsIn(host); };
    const auto is_placed = [](const auto& rank) { return !rank.second.empty(); };
    return !job_.all_hosts.empty() && std::ranges::none_of(job_.all_hosts, is_container) &&
           std::ssize(job_.hosts) >= job_.size && std::ranges::all_of(job_.hosts, is_placed);
  }

  std::string ReasonAgainstKernelLine(const Match& match) {
    const std::string& host = job_.processes[match.excerpt.process].host;
    if (!host.empty() && !job_.all_hosts.contains(host) && KnowsAllHosts())
      return absl::StrCat("it is from ", host, ", which is no host of this job");
    const bool is_early = Before(match.latest) > lasted_ + waited_ + kLongestStep;
    if (!is_early && Before(match.excerpt.time) >= -kKernelDelay) return "";
    if (std::abs(Before(match.latest)) < kFarthestZone &&
        !(match.latest->utc_offset && end_->utc_offset)) {
      Note(absl::StrCat("The times in ", FileOf(match),
                        " were taken to be in the job's time zone, since not both name theirs."));
    }
    return DescribeDistance(match);
  }

  const LogDigest& digest_;
  const Job& job_;
  const bool has_succeeded_;
  std::optional<LogTime> end_;
  double lasted_ = 0;     // From the failure's first message to its last.
  double waited_ = 0;     // By the ranks that timed out.
  bool has_job_ = false;  // The logs show a job that failed, and not only a host's records.
  bool has_kill_ = false;
  bool was_ended_ = false;
};

}  // namespace

std::vector<std::string> SetAsideUnrelated(LogDigest& digest, const Job& job) {
  Relevance relevance(digest, job);
  std::vector<Match> kept;
  // The latest of each cause is the one to show.
  std::map<Cause, Hint> aside;
  for (const Match& match : digest.matches) {
    if (match.count == 0) continue;
    if (std::string reason = relevance.ReasonAgainst(match); !reason.empty()) {
      aside.insert_or_assign(match.cause, Hint{match.cause, std::move(reason), match.excerpt});
    } else {
      kept.push_back(match);
      kept.back().certainty = relevance.Weigh(match);
    }
  }
  digest.matches = std::move(kept);
  for (Hint& earlier : digest.set_aside) aside.try_emplace(earlier.cause, std::move(earlier));
  digest.set_aside.clear();
  for (auto& [cause, one] : aside) {
    if (std::ranges::count(digest.matches, cause, &Match::cause) == 0)
      digest.set_aside.push_back(std::move(one));
  }
  for (size_t sign = 0; sign < kSignCount; ++sign) {
    std::optional<Excerpt>& first = digest.signs[sign];
    const bool is_past = relevance.has_succeeded()
                             ? kFailureSigns[sign] || sign >= kServerWaits
                             : kFailureSigns[sign] && first && relevance.IsStale(first->time) &&
                                   sign != kCollectiveTimeout;
    if (!is_past) continue;
    first.reset();
    for (ProcessRecord& process : digest.processes) process.signs.reset(sign);
  }
  for (FileEnding& ending : digest.endings) {
    if (ending.exception &&
        (relevance.has_succeeded() || relevance.IsStale(ending.exception->time) ||
         ending.lines - ending.exception->line > kMostLinesAfterAnException))
      ending.exception.reset();
  }
  if (relevance.has_succeeded()) {
    digest.has_succeeded = true;
    digest.hints.clear();
  }
  return std::move(relevance.notes);
}

}  // namespace nccl_gate
