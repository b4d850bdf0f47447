#include "core/runtime/host_plan.h"

#include <algorithm>

#include "core/comm/nccl_threads.h"
#include "core/repair/settings.h"
#include "core/runtime/gate.h"

namespace nccl_gate {
namespace {

using namespace std::chrono_literals;
using Roster = bootstrap::Client::Roster;

// NCCL would wait for the ranks a moment later, so this costs only a job with ungated ranks.
constexpr auto kTimeForRanksToCome = 500ms;
constexpr auto kTimeForRootToAnswer = 200ms;

// Without a word from the root, each rank has to say it for itself.
bool SpeaksForHost(const Communicator& record, const Roster& roster) {
  return roster.first_rank < 0 || roster.first_rank == record.rank;
}

void Follow(Communicator& record, const Roster& roster, bool has_nccl_begun) {
  WithSession(record.nccl_address, [&](Session& session) {
    // Without a word from the root, only its own GPU is known to be the job's.
    const bool is_alone = roster.gpus.empty() && !record.gpu.empty();
    session.FollowHost(is_alone ? std::vector{record.gpu} : roster.gpus, roster.concessions,
                       has_nccl_begun);
    if (roster.all_came || has_nccl_begun)
      session.NoteUntried(roster.gpus, SpeaksForHost(record, roster));
    if (!has_nccl_begun && CurrentMode() == Mode::kStrict && session.HasObjection({record.size}))
      record.refusal = Refuse();
  });
}

// A rank that is late may lack cuMem, which cannot be turned off once NCCL has begun.
bool MustOutwaitLateRanks(Communicator& record) {
  bool must = false;
  WithSession(record.nccl_address,
              [&](Session& session) { must = session.HiddenGpusMayLackCuMem(record.size); });
  return must;
}

void FollowWhenRanksHaveMet(Communicator& record) {
  WithSession(record.nccl_address, [&](Session& session) {
    if (!session.report().applied || !ServeSettings(session.nccl(), {}).ok() ||
        !FollowThreadsOf(session.nccl()).ok())
      return;
    record.before_links = [&record] {
      AtBoundary([&] { Follow(record, record.channel.AwaitRoster(kTimeForRootToAnswer), true); });
    };
  });
}

}  // namespace

void NoteWhetherAllRanksAreHere(const Communicators& records) {
  const bool are_here = std::ranges::all_of(records, [&](const auto& record) {
    const auto is_peer = [&](const auto& r) { return r->identity.name == record->identity.name; };
    return std::ranges::count_if(records, is_peer) == record->size;
  });
  // A lone rank says nothing about the communicators that will follow.
  if (records.empty() || (records[0]->size < 2 && records[0]->kind == InitCall::kAllDevices))
    return;
  WithSession(records[0]->nccl_address, [&](Session& session) {
    session.NoteHoldsAllRanks(are_here && records[0]->size > 1);
  });
}

void FollowHost(const Communicators& records) {
  const Clock::time_point start = Clock::now();
  for (const auto& record : records) {
    if (!record->follows_host || record->refusal != ncclSuccess) continue;
    if (!record->channel.AwaitAll(start + kTimeForRanksToCome) && MustOutwaitLateRanks(*record))
      record->channel.AwaitAll(start + ProbeDeadline());
    const Roster roster = record->channel.GoAhead(kTimeForRootToAnswer);
    Follow(*record, roster, /*has_nccl_begun=*/false);
    if (!roster.all_came) FollowWhenRanksHaveMet(*record);
  }
}

void NoteUntriedGpus(Communicator& record) {
  if (record.size < 2 || record.is_child()) return;
  const Roster roster = record.channel.roster();
  WithSession(record.nccl_address, [&](Session& session) {
    if (!roster.gpus.empty() || !session.has_noted_untried())
      session.NoteUntried(roster.gpus, SpeaksForHost(record, roster));
  });
}

}  // namespace nccl_gate
