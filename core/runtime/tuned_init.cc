#include "core/runtime/tuned_init.h"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <map>
#include <mutex>
#include <set>

#include "absl/strings/str_cat.h"
#include "core/job/head_count.h"
#include "core/probe/host.h"
#include "core/repair/settings.h"
#include "core/runtime/gate.h"

namespace nccl_gate {
namespace {

// All ranks of a tuned init are inside it, so it ends whatever the waiting thread does.
constexpr std::chrono::seconds kLongestTunedInit(120);
// Where ranks are threads, one may begin the next init while another still leaves the last.
constexpr std::chrono::milliseconds kStragglers(250);

struct InitsUnderWay {
  std::mutex mutex;
  std::condition_variable changed;
  std::multiset<std::string> communicators;
  // The communicator that has the process to itself, for as long as it has holders.
  std::string turn;
  int holders = 0;
  const JudgedProfile* granted = nullptr;
  // The programs' own configurations of the communicators whose channels were raised.
  std::map<ncclComm_t, ConfigCopy> originals;
};

// Never destroyed. A fork leaves it behind, with the threads that may hold its lock.
std::atomic<InitsUnderWay*> inits_under_way;

InitsUnderWay& UnderWay() {
  if (InitsUnderWay* none = nullptr; inits_under_way == nullptr) {
    auto fresh = std::make_unique<InitsUnderWay>();
    if (inits_under_way.compare_exchange_strong(none, fresh.get())) std::ignore = fresh.release();
  }
  return *inits_under_way;
}

bool TakeTurn(const std::string& communicator) {
  InitsUnderWay& state = UnderWay();
  std::unique_lock lock(state.mutex);
  if (!state.changed.wait_for(lock, kStragglers, [&] {
        return state.communicators.count(communicator) == state.communicators.size();
      })) {
    return false;
  }
  state.turn = communicator;
  ++state.holders;
  return true;
}

// Needs the lock.
void LeaveTurn(InitsUnderWay& state) {
  if (--state.holders > 0) return;
  state.granted = nullptr;
  ServeForOneInit(nullptr);
  state.changed.notify_all();
}

bool SharesResources(const ConfigCopy& config, const UserSettings& user) {
  return config->splitShare == 1 || config->shrinkShare == 1 ||
         user.Integer("NCCL_COMM_SPLIT_SHARE_RESOURCES") == 1 ||
         user.Integer("NCCL_COMM_SHRINK_SHARE_RESOURCES") == 1;
}

}  // namespace

TunedInit::TunedInit(const void* nccl_address, const InitCall& call, bool is_non_blocking)
    : nccl_address_(nccl_address),
      call_(call),
      is_non_blocking_(is_non_blocking),
      communicator_(call.id_count > 0
                        ? std::string(reinterpret_cast<const char*>(call.ids), sizeof *call.ids)
                        : absl::StrCat(reinterpret_cast<uintptr_t>(this))),
      programs_(call.config) {
  InitsUnderWay& state = UnderWay();
  std::unique_lock lock(state.mutex);
  state.changed.wait_for(lock, kLongestTunedInit,
                         [&] { return state.holders == 0 || state.turn == communicator_; });
  state.communicators.insert(communicator_);
  // A child would inherit the channels, and the ranks that join a grown communicator would not.
  const auto original = state.originals.find(call.parent);
  if (call.config == nullptr && original != state.originals.end()) replacement_ = original->second;
}

void TunedInit::Settle() {
  Settle(call_.ranks.all_in_this_process ? call_.ranks.count : 1, /*is_grouped=*/false,
         /*has_company=*/false);
}

void TunedInit::SettleGroup(std::span<TunedInit* const> inits) {
  if (inits.empty()) return;
  TunedInit& first = *inits.front();
  const bool has_company = std::any_of(inits.begin(), inits.end(), [&](const TunedInit* init) {
    return init->communicator_ != first.communicator_;
  });
  first.Settle(first.call_.ranks.all_in_this_process ? first.call_.ranks.count
                                                     : static_cast<int>(inits.size()),
               /*is_grouped=*/true, has_company);
}

std::string TunedInit::FindObstacle(const tuner::InitSettings& settings, bool can_serve,
                                    bool is_grouped) const {
  if (is_non_blocking_) return "a non-blocking init cannot wait for its ranks to be counted";
  if (call_.id_count == 0 && !call_.ranks.all_in_this_process)
    return "the communicator is made from another";
  if (!programs_.is_whole() || programs_->minCTAs != NCCL_CONFIG_UNDEF_INT ||
      programs_->maxCTAs != NCCL_CONFIG_UNDEF_INT || programs_->netName != nullptr)
    return "the program's own choice of channels or network stands";
  if (settings.empty() || can_serve) return "";
  if (settings.size() > 1 || !settings.contains(tuner::kLeastChannels))
    return "NCCL would keep its settings for every later communicator (is NCCL_NO_CACHE set?)";
  if (is_grouped || call_.id_count == 0)
    return "this NCCL takes its channels only from ncclCommInitRank outside a group";
  return "";
}

void TunedInit::Settle(int brought, bool is_grouped, bool has_company) {
  const int ranks = call_.ranks.count;
  // The gate's lock may be held for a probe, which such an init must not wait for.
  std::unique_lock lock(TheGate().mutex, std::defer_lock);
  if (!is_non_blocking_) lock.lock();
  if (ranks == 1 || (!lock && !lock.try_lock())) return;
  Session* session = FindSession(nccl_address_);
  if (session == nullptr || !session->report().applied) return;
  Profiles& profiles = session->profiles();
  // The size of a split is not known.
  if (ranks == 0) return;
  const JudgedProfile* profile = profiles.For(ranks);
  if (profile == nullptr) return profiles.ForgoForSize(ranks);

  const tuner::InitSettings settings = tuner::ForOneCommunicator(profile->profile.settings);
  const bool can_serve = !settings.empty() && ReadsSettingsAfresh(session->nccl());
  std::string obstacle = FindObstacle(settings, can_serve, is_grouped);
  // Its children would use its buffers as if they had NCCL's usual size.
  if (settings.contains(tuner::kBufferSize) && SharesResources(programs_, session->user()))
    obstacle = "the communicator shares its buffers with its children";
  lock.unlock();

  bool are_ranks_missing = false;
  if (obstacle.empty()) {
    holds_turn_ = !has_company && TakeTurn(communicator_);
    if (!holds_turn_) {
      obstacle = "another communicator is being made at the same time";
    } else if (!job::AllRanksAreHere(
                   absl::StrCat(communicator_, HostIdentity().id, profile->file.contents), ranks,
                   brought, ProbeDeadline() / 4)) {
      obstacle = "not every rank of the communicator came to this host in time with this profile";
      are_ranks_missing = true;
    }
  }
  InitsUnderWay& state = UnderWay();
  if (!obstacle.empty()) {
    if (std::exchange(holds_turn_, false)) {
      const std::lock_guard turn_lock(state.mutex);
      LeaveTurn(state);
    }
    lock.lock();
    if (are_ranks_missing) profiles.NoteRanksMissing(communicator_);
    return profiles.Forgo(*profile, obstacle);
  }
  if (!settings.empty() && !can_serve) {
    replacement_ = programs_;
    replacement_->get()->minCTAs = tuner::NumberOf(settings, tuner::kLeastChannels);
    has_raised_channels_ = true;
  }
  const std::lock_guard turn_lock(state.mutex);
  state.granted = profile;
  if (can_serve) ServeForOneInit(&profile->profile.settings);
}

void TunedInit::End(bool succeeded) {
  InitsUnderWay& state = UnderWay();
  const std::lock_guard lock(state.mutex);
  if (std::exchange(has_ended_, true)) return;
  if (const auto own = state.communicators.find(communicator_); own != state.communicators.end())
    state.communicators.erase(own);
  if (holds_turn_) LeaveTurn(state);
  state.changed.notify_all();
  // A non-blocking init may end long after its caller's variables have gone.
  if (!succeeded || is_non_blocking_ || call_.comm == nullptr) return;
  // The address may be that of a communicator that has been destroyed.
  state.originals.erase(*call_.comm);
  if (has_raised_channels_) state.originals.emplace(*call_.comm, programs_);
}

const JudgedProfile* GrantedProfile() {
  const std::lock_guard lock(UnderWay().mutex);
  return UnderWay().granted;
}

void ForgetTunedInitsAfterFork() {
  inits_under_way = nullptr;
  ServeForOneInit(nullptr);
}

}  // namespace nccl_gate
