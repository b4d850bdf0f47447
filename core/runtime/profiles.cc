#include "core/runtime/profiles.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "core/base/log.h"
#include "core/base/text.h"
#include "core/nccl/releases.h"
#include "core/probe/host.h"
#include "core/repair/settings.h"
#include "core/runtime/gate.h"
#include "core/settings/settings_reader.h"

namespace nccl_gate {
namespace {

constexpr const char* kNoCache = "NCCL_NO_CACHE";
constexpr size_t kMostProfileLines = 16;

std::string UncachedSettings() {
  return absl::StrCat(tuner::kLeastChannels, ",", tuner::kBufferSize, ",", tuner::kThreads);
}

}  // namespace

Profiles::Profiles(std::vector<JudgedProfile> judged) : judged_(std::move(judged)) {}

const JudgedProfile* Profiles::For(int ranks) const {
  const auto found = std::find_if(judged_.begin(), judged_.end(), [&](const JudgedProfile& entry) {
    const std::optional<tuner::Fingerprint>& measured = entry.profile.measured_under;
    return entry.mismatch.empty() && (!measured || measured->ranks == ranks);
  });
  return found == judged_.end() ? nullptr : &*found;
}

std::map<std::string, std::string> Profiles::ProcessWideSettings() const {
  if (!AnyApplies()) return {};
  const tuner::InitSettings settings = tuner::ForTheProcess(judged_.front().profile.settings);
  return {settings.begin(), settings.end()};
}

void Profiles::Announce(bool is_acted_on) {
  if (empty()) return;
  const JudgedProfile& nearest = judged_.front();
  const tuner::InitSettings settings = tuner::ForTheProcess(nearest.profile.settings);
  if (!nearest.mismatch.empty()) {
    Forgo(nearest, nearest.mismatch);
  } else if (!settings.empty()) {
    SayOnce(absl::StrCat("setting ", tuner::Describe(settings), ", from the tuning profile ",
                         nearest.file.path, is_acted_on ? "" : " (not done: the mode is report)"));
  }
}

void Profiles::Drop(const std::string& reason) {
  if (!AnyApplies()) return;
  Forgo(judged_.front(), reason);
  for (JudgedProfile& entry : judged_) entry.mismatch = reason;
}

void Profiles::Forgo(const JudgedProfile& profile, const std::string& reason) {
  SayOnce(absl::StrCat("ignoring the tuning profile ", profile.file.path, ": ", reason));
}

void Profiles::ForgoForSize(int ranks) {
  if (AnyApplies()) Forgo(judged_.front(), absl::StrCat("it is not for ", ranks, " ranks"));
}

HostAllReduceView Profiles::HostAllReduceFor(int ranks, std::string_view communicator,
                                             const UserSettings& user) {
  const JudgedProfile* entry = For(ranks);
  if (entry == nullptr || entry->profile.host_all_reduce.empty() || !tuner::MayUseHostAllReduce() ||
      communicator == incomplete_)
    return {};
  if (user.Find("NCCL_COMM_ID") != nullptr) {
    NoteHostAllReduce(ranks, "with NCCL_COMM_ID, communicators cannot be told apart");
    return {};
  }
  const std::vector<tuner::HostRange>& ranges = entry->profile.host_all_reduce;
  const auto agreement = agreements_.insert(HostIdentity().id + Digest(entry->file.contents)).first;
  return {ranges.data(), ranges.size(), agreement->c_str(),
          static_cast<int>(ProbeDeadline().count() / 4),
          user.Integer("NCCL_GRAPH_MIXING_SUPPORT").value_or(1) != 0};
}

void Profiles::NoteHostAllReduce(int ranks, std::string_view problem) {
  const JudgedProfile* entry = For(ranks);
  if (entry == nullptr) return;
  if (!problem.empty()) {
    return SayOnce(absl::StrCat("leaving every all-reduce to NCCL, although the tuning profile ",
                                entry->file.path, " asks for the host all-reduce: ", problem));
  }
  SayOnce(absl::StrCat("sums of ", tuner::DescribeSizes(entry->profile.host_all_reduce), " among ",
                       ranks, " ranks use the experimental host all-reduce, as the tuning profile ",
                       entry->file.path, " asks"));
}

void Profiles::SayOnce(const std::string& line) {
  if (said_.size() < kMostProfileLines && said_.insert(line).second) Log(line);
}

void AskNotToCache(const Module& nccl) {
  static auto* const asked = new std::set<std::string>;
  const int version = VersionOf(nccl);
  if (version < nccl::since::kUncachedSettings || !asked->insert(nccl.path()).second) return;
  const std::vector<SharedProfile> files = ReadProfiles();
  const bool is_needed = std::any_of(files.begin(), files.end(), [](const SharedProfile& file) {
    const absl::StatusOr<tuner::Profile> profile = tuner::ParseProfile(file.contents);
    return profile.ok() && !tuner::ForOneCommunicator(profile->settings).empty();
  });
  if (is_needed && ReadUserSettings(version).Find(kNoCache) == nullptr)
    ServeSettings(nccl, {{kNoCache, UncachedSettings()}}).IgnoreError();
}

bool ReadsSettingsAfresh(const Module& nccl) {
  using GetParameter = ncclResult_t(const char* key, const char** value, int* length);
  const auto get = reinterpret_cast<GetParameter*>(nccl.Export("ncclParamGetParameter"));
  const char* value = nullptr;
  int length = 0;
  // This also makes NCCL read the variable, if it has not yet.
  return get != nullptr && get(kNoCache, &value, &length) == ncclSuccess && value != nullptr &&
         value == UncachedSettings() && NcclHasAskedFor(kNoCache);
}

}  // namespace nccl_gate
