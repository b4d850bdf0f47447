// The tuning profiles on which the core decides: those that are installed, and one that is named
// and turns anything on. Named rules are left to the tuner. Not thread-safe.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "core/elf/module.h"
#include "core/policy/profile_rules.h"
#include "core/runtime/entry.h"

namespace nccl_gate {

class Profiles {
 public:
  Profiles() = default;
  explicit Profiles(std::vector<JudgedProfile> judged);

  bool empty() const { return judged_.empty(); }
  bool AnyApplies() const { return !empty() && judged_.front().mismatch.empty(); }
  std::span<const JudgedProfile> all() const { return judged_; }
  // The one for a communicator of that size, or null. It lives as long as the process.
  const JudgedProfile* For(int ranks) const;

  std::map<std::string, std::string> ProcessWideSettings() const;

  // One line if none applies, or if the settings of the whole process change.
  void Announce(bool is_acted_on);
  // From now on none applies.
  void Drop(const std::string& reason);
  // Says once why a communicator does without.
  void Forgo(const JudgedProfile& profile, const std::string& reason);
  // The same where none is for its size.
  void ForgoForSize(int ranks);
  // Spares the host all-reduce a second wait for this communicator's ranks.
  void NoteRanksMissing(std::string communicator) { incomplete_ = std::move(communicator); }

  // Without ranges where the communicator is to do without.
  HostAllReduceView HostAllReduceFor(int ranks, std::string_view communicator,
                                     const UserSettings& user);
  // Says once that it is in use, or with a `problem` that it is not.
  void NoteHostAllReduce(int ranks, std::string_view problem);

 private:
  void SayOnce(const std::string& line);

  std::vector<JudgedProfile> judged_;
  std::set<std::string> said_;
  std::string incomplete_;
  std::set<std::string> agreements_;
};

// Where a profile may need it, asks NCCL not to cache the settings that are given to one
// communicator at a time. NCCL listens only before its first call. Needs the gate's lock.
void AskNotToCache(const Module& nccl);
// Whether it has listened.
bool ReadsSettingsAfresh(const Module& nccl);

}  // namespace nccl_gate
