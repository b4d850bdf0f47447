#include "core/runtime/host_collectives.h"

#include <thread>

#include "core/base/per_process.h"
#include "core/base/text.h"
#include "core/base/thread.h"
#include "core/nccl/driver.h"
#include "core/runtime/gate.h"
#include "core/runtime/tuning.h"

namespace nccl_gate {
namespace {

constexpr const char* kHostTopic = "host all-reduce";
// The driver tells of a graph's end a little late, and an aborted kernel needs a moment to see it.
constexpr std::chrono::milliseconds kTimeToFallIdle(100);

struct Retired {
  std::mutex mutex;
  std::vector<std::pair<std::shared_ptr<Collectives>, bool /*has had time*/>> list;
};

absl::Status StartOn(Communicator& record, CUcontext context) {
  const JudgedProfile& profile = *record.fitting_profile;
  CollectivesLibrary::Options options = {record.rank,
                                         record.size,
                                         record.device,
                                         context,
                                         profile.profile.host_all_reduce,
                                         profile.profile.host_numa_node};
  std::string obstacle;
  WithSession(record.nccl_address, [&](Session& session) {
    options.graphs_mix = record.config.LetsGraphsMix(session.user());
    obstacle = ObstacleToHostAllReduce(record.config.is_whole() ? record.config.get() : nullptr,
                                       record.parent_shares, session.user());
  });
  if (!obstacle.empty()) {
    record.channel.Abstain(kHostTopic);
    return absl::FailedPreconditionError(obstacle);
  }
  // All ranks have passed the first round, so only one that is stopped keeps the others waiting.
  if (!record.channel.AllGather(kHostTopic, Digest(profile.file.contents), "", ProbeDeadline()))
    return absl::UnavailableError(
        "not every rank has the library and this profile, and can use them");
  absl::StatusOr<std::shared_ptr<Collectives>> started =
      record.library->Start(options, record.channel);
  const std::lock_guard lock(record.mutex);
  record.collectives = started.value_or(nullptr);
  return started.status();
}

}  // namespace

void StartHostCollectives(const Communicators& records) {
  FindProfilesOfChildren(records);
  Communicators willing;
  for (const auto& record : records) {
    const JudgedProfile* profile = record->fitting_profile;
    if (profile != nullptr && !profile->profile.host_all_reduce.empty() &&
        record->library != nullptr && tuner::MayUseHostAllReduce()) {
      willing.push_back(record);
    } else if (record->ranks_are_local) {
      record->channel.Abstain(kHostTopic);
    }
  }
  if (willing.empty()) return;
  // As NCCL's runtime does, a rank takes the caller's context if that is on its GPU.
  CUdevice device = -1;
  CUcontext context = nullptr;
  if (const absl::StatusOr<Driver> driver = Driver::Load();
      driver.ok() && driver->cuCtxGetDevice(&device) == CUDA_SUCCESS)
    driver->cuCtxGetCurrent(&context);
  SideBySide(willing, [&](const std::shared_ptr<Communicator>& record) {
    const absl::Status status = StartOn(*record, record->device == device ? context : nullptr);
    WithSession(record->nccl_address, [&](Session& session) {
      session.profiles().NoteHostAllReduce(*record->fitting_profile, record->size, status);
    });
  });
}

void InterruptCollectives(Communicator& record) {
  const std::lock_guard lock(record.mutex);
  if (record.collectives) record.collectives->Abort();
}

void AwaitCollectives(Communicator& record) {
  std::unique_lock lock(record.mutex);
  const std::shared_ptr<Collectives> collectives = record.collectives;
  lock.unlock();
  while (collectives && collectives->IsRunning())
    std::this_thread::sleep_for(std::chrono::microseconds(200));
}

bool RetireCollectives(Communicator& record) {
  Retired& retired = PerProcess<Retired>();
  const std::scoped_lock lock(record.mutex, retired.mutex);
  if (record.collectives) retired.list.emplace_back(std::move(record.collectives), false);
  return !retired.list.empty();
}

void ReleaseIdleCollectives() {
  Retired& retired = PerProcess<Retired>();
  // Freeing waits for the GPU, so it happens outside the lock.
  std::unique_lock lock(retired.mutex);
  auto taken = std::exchange(retired.list, {});
  lock.unlock();
  for (auto& [collectives, has_had_time] : taken) {
    // An abort can come while another thread is still in a call.
    const auto is_idle = [&state = collectives] {
      return state.use_count() == 1 && state->IsIdle();
    };
    if (AwaitCondition(is_idle, has_had_time ? Clock::duration() : kTimeToFallIdle)) continue;
    const std::lock_guard relock(retired.mutex);
    retired.list.emplace_back(std::move(collectives), true);
  }
}

}  // namespace nccl_gate
