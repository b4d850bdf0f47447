#pragma once

#include "core/bootstrap/client.h"
#include "core/ipc/event_loop.h"
#include "core/policy/agreement.h"

namespace nccl_gate::bootstrap {

struct Decision {
  std::optional<Finding> refusal;
  std::vector<Concession> concessions;
  std::optional<bool> same_profile;  // Absent unless every rank has waited.
};

enum class InitOutcome { kSucceeded, kFailed, kAborted };

// Something for the log.
struct Notice {
  enum Kind {
    kWarning,
    kHint,        // A difference that may be harmless.
    kWithdrawal,  // Of an earlier warning.
    kStall,       // The init is slow, and the roll call has no name for that.
  };
  Kind kind;
  std::optional<Finding> finding;
};

// One rank's part in the roll call, from the start of its init to the end. The event loop does the
// waiting, so that the init does none. Thread-safe.
class InitWatch {
 public:
  explicit InitWatch(Client& client) : client_(client) {}
  InitWatch(InitWatch&&) = delete;
  ~InitWatch();

  // Call it before the client joins. `on_notice` runs under the loop's lock.
  void Start(Clock::duration stall_time, std::function<void()> on_notice);
  // Waits for all ranks to agree, for at most `limit` from the start.
  Decision AwaitDecision(Clock::duration limit);
  // NCCL's work on a non-blocking init is over, although only a poll tells how it went.
  void NoteNcclHasFinished();

  // `cause` is that of a failure, if it is known.
  void End(InitOutcome outcome, const std::string& cause);

  std::vector<Notice> TakeNotices();

 private:
  // These need the loop's lock.
  void Take(const Message& message);
  void TakeFinding(const std::string& kind, const Finding& finding);
  void TakeDisconnection();
  void AwaitStall();
  void Post(const Notice& notice);
  void PostKept();
  void Withdraw(Cause cause);
  void StopTimers();

  Client& client_;
  std::function<void()> on_notice_;
  Clock::time_point start_;
  Clock::duration stall_time_ = {};
  loop::Task stall_timer_;
  loop::Task loss_timer_;
  loop::Task dial_timer_;
  std::vector<Notice> notices_;
  std::vector<Notice> kept_;  // Printed if the init fails or stalls.
  std::vector<Finding> standing_;
  std::optional<Finding> loss_;
  Clock::time_point lost_at_;
  std::string root_loss_;
  std::optional<Decision> decision_;
  int redials_ = 0;
  bool is_running_ = true;
  bool stall_is_named_ = false;
};

}  // namespace nccl_gate::bootstrap
