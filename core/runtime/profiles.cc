#include "core/runtime/profiles.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "core/base/log.h"
#include "core/nccl/releases.h"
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

std::vector<const JudgedProfile*> Profiles::For(int ranks) {
  std::vector<const JudgedProfile*> found;
  for (const JudgedProfile& entry : judged_) {
    const std::optional<tuner::Fingerprint>& measured = entry.profile.measured_under;
    if (entry.mismatch.empty() && (!measured || measured->ranks == ranks)) found.push_back(&entry);
  }
  if (found.empty() && AnyApplies())
    Forgo(nearest(), absl::StrCat("it is not for ", ranks, " ranks"));
  return found;
}

void Profiles::Announce() {
  if (!empty() && !AnyApplies()) Forgo(nearest(), nearest().mismatch);
}

void Profiles::Drop(const std::string& reason) {
  if (!AnyApplies()) return;
  Forgo(judged_.front(), reason);
  for (JudgedProfile& entry : judged_) entry.mismatch = reason;
}

void Profiles::Forgo(const JudgedProfile& profile, const std::string& reason) {
  SayOnce(absl::StrCat("ignoring the tuning profile ", profile.file.path, ": ", reason));
}

void Profiles::NoteHostAllReduce(const JudgedProfile& profile, int ranks,
                                 const absl::Status& status) {
  if (!status.ok()) {
    return SayOnce(absl::StrCat("leaving every all-reduce to NCCL, although the tuning profile ",
                                profile.file.path,
                                " asks for the host all-reduce: ", status.message()));
  }
  SayOnce(absl::StrCat("sums of ", tuner::DescribeSizes(profile.profile.host_all_reduce), " among ",
                       ranks, " ranks use the experimental host all-reduce, as the tuning profile ",
                       profile.file.path, " asks"));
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
