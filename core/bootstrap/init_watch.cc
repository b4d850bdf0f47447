#include "core/bootstrap/init_watch.h"

#include "absl/strings/str_cat.h"

namespace nccl_gate::bootstrap {
namespace {

using namespace std::chrono_literals;

constexpr auto kTimeToAnswer = 1s;
constexpr auto kTimeToHearFindings = 100ms;
// When all ranks end alike, the first to do so is no news.
constexpr auto kTimeToEndToo = 1s;
constexpr int kMostRedials = 2;
constexpr size_t kMostNotices = 16;

std::optional<Finding> FindingIn(const Message& message) {
  for (const Cause cause : {Cause("ranks-differ"), Cause("rank-missing"), Cause("rank-lost")}) {
    if (message.size() != 3 || message[1] != cause->id) continue;
    const bool is_missing = cause == Cause("rank-missing");
    return Finding{
        cause, message[2],
        absl::StrCat(cause->remedy,
                     is_missing ? " (a rank without the gate is never heard from)" : "")};
  }
  return std::nullopt;
}

}  // namespace

InitWatch::~InitWatch() {
  const std::unique_lock lock = loop::Lock();
  StopTimers();
  client_.observer_ = nullptr;
}

void InitWatch::Start(Clock::duration stall_time, std::function<void()> on_notice) {
  const std::unique_lock lock = loop::Lock();
  start_ = Clock::now();
  stall_time_ = stall_time;
  on_notice_ = std::move(on_notice);
  client_.observer_ = [this](const Message& message) { Take(message); };
  AwaitStall();
}

void InitWatch::AwaitStall() {
  if (!is_running_) return;
  stall_timer_ = loop::Task::After(stall_time_, [this] {
    stall_timer_ = loop::Task::After(client_.is_connected_ ? kTimeToAnswer : 0s, [this] {
      if (stall_is_named_) return;
      PostKept();
      Post({Notice::kStall});
    });
    client_.Send({word::kStalled});
  });
}

void InitWatch::Take(const Message& message) {
  const std::string& kind = message[0];
  if (const std::optional<Finding> finding = FindingIn(message)) return TakeFinding(kind, *finding);
  if (kind == word::kAgreed && message.size() > 1 && !decision_) {
    Decision& decision = decision_.emplace();
    if (!message[1].empty()) decision.same_profile = message[1] == "1";
    decision.concessions = ConcessionsIn(std::span(message).subspan(2));
  } else if (kind == word::kRoot) {
    root_loss_ = message.back();
  } else if (kind == word::kNamed) {
    stall_is_named_ = true;
  } else if (kind == word::kLater) {
    // The root is not lost, and only a rank that waits has to call again.
    root_loss_.clear();
    redials_ = kMostRedials;
    stall_is_named_ = true;
  } else if (kind == word::kAllCame || kind == word::kOver) {
    Withdraw(Cause("rank-missing"));
  } else if (kind == word::kClosed && !client_.is_over_) {
    TakeDisconnection();
  }
}

void InitWatch::TakeFinding(const std::string& kind, const Finding& finding) {
  if (kind == word::kRefused) {
    if (!decision_) decision_ = Decision{finding};
  } else if (finding.cause == Cause("rank-lost")) {
    if (loss_) return;
    loss_ = finding;
    lost_at_ = Clock::now();
    if (kind == word::kSay && is_running_)
      loss_timer_ = loop::Task::After(kTimeToEndToo, [this] { Post({Notice::kWarning, loss_}); });
  } else if (kind != word::kSay) {
    if (kept_.size() < kMostNotices)
      kept_.push_back({kind == word::kHint ? Notice::kHint : Notice::kWarning, finding});
  } else if (is_running_ || finding.cause != Cause("rank-missing")) {
    Post({Notice::kWarning, finding});
  }
}

void InitWatch::TakeDisconnection() {
  const auto dial = [this] { client_.Connect(); };
  if (!root_loss_.empty()) {
    Take({word::kSay, "rank-lost", root_loss_});
    if (!decision_) decision_ = Decision{loss_};
  } else if (is_running_ && client_.own_.waits && !decision_) {
    dial_timer_ = loop::Task::After(200ms, dial);
  } else if (is_running_ && redials_ < kMostRedials) {
    // The root may have had too many callers at once.
    dial_timer_ = loop::Task::After(++redials_ * 1s, dial);
  }
}

void InitWatch::Post(const Notice& notice) {
  if (notices_.size() == kMostNotices) return;
  if (notice.kind == Notice::kWarning && notice.finding->cause != Cause("ranks-differ")) {
    standing_.push_back(*notice.finding);
    stall_is_named_ = true;
  }
  notices_.push_back(notice);
  if (notices_.size() == 1) on_notice_();
}

void InitWatch::PostKept() {
  for (const Notice& notice : std::exchange(kept_, {})) Post(notice);
}

void InitWatch::Withdraw(Cause cause) {
  const auto found = std::ranges::find(standing_, cause, &Finding::cause);
  if (found == standing_.end()) return;
  Post({Notice::kWithdrawal, *found});
  standing_.erase(found);
  // If it still hangs, it has another cause.
  stall_is_named_ = !standing_.empty();
  AwaitStall();
}

void InitWatch::StopTimers() {
  is_running_ = false;
  stall_timer_ = loss_timer_ = dial_timer_ = {};
}

Decision InitWatch::AwaitDecision(Clock::duration limit) {
  std::unique_lock lock = loop::Lock();
  const auto has_answer = [&] { return decision_ || client_.has_left_; };
  if (!client_.changed_.wait_until(lock, start_ + limit, has_answer)) {
    // The root has the last word, so that no rank goes on while another gives up.
    client_.Send({word::kTimeUp});
    client_.changed_.wait_for(lock, kTimeToAnswer, has_answer);
  }
  if (has_answer()) return decision_.value_or(Decision());
  decision_ = {Finding{Cause("rank-missing"), "the roll call did not answer in time",
                       "check that the process that made the job's id is alive, and that no "
                       "firewall keeps this host from its ports"}};
  return *decision_;
}

void InitWatch::NoteNcclHasFinished() {
  const std::unique_lock lock = loop::Lock();
  StopTimers();
}

void InitWatch::End(InitOutcome outcome, const std::string& cause) {
  std::unique_lock lock = loop::Lock();
  const bool was_running = is_running_;
  StopTimers();
  if (outcome == InitOutcome::kSucceeded) {
    client_.Send({word::kSucceeded});
    for (const Cause said : {Cause("rank-missing"), Cause("rank-lost")}) Withdraw(said);
    return;
  }
  // It may well have succeeded, and nobody has asked.
  if (!on_notice_ || (outcome == InitOutcome::kAborted && !was_running)) return;
  client_.Sync(lock, kTimeToHearFindings);
  client_.Send({word::kFailed, cause.substr(0, 400)});
  // A refusal has said why by itself.
  if (client_.own_.waits && decision_ && decision_->refusal) return;
  // A program that gives up at once has its own reasons.
  const auto is_recent = [&](Clock::time_point time) {
    return outcome == InitOutcome::kAborted && Clock::now() < time + kTimeToEndToo;
  };
  if (!is_recent(start_)) PostKept();
  // A rank that knows its own cause has no use for another's.
  if (loss_ && cause.empty() && !is_recent(lost_at_)) Post({Notice::kWarning, loss_});
}

std::vector<Notice> InitWatch::TakeNotices() {
  const std::unique_lock lock = loop::Lock();
  return std::exchange(notices_, {});
}

}  // namespace nccl_gate::bootstrap
