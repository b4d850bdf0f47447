// The tuning profiles on which the core decides: those that are installed, and one that is named
// and needs the ranks' agreement. Other named rules are left to the tuner. Not thread-safe.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "core/elf/module.h"
#include "core/policy/profile_rules.h"

namespace nccl_gate {

class Profiles {
 public:
  Profiles() = default;
  explicit Profiles(std::vector<JudgedProfile> judged);

  bool empty() const { return judged_.empty(); }
  bool AnyApplies() const { return !empty() && judged_.front().mismatch.empty(); }
  const JudgedProfile& nearest() const { return judged_.front(); }
  // Those for a communicator of that size, which live as long as the process. If others apply
  // and none of these, it says so once.
  std::vector<const JudgedProfile*> For(int ranks);

  // One line if none applies.
  void Announce();
  // From now on none applies.
  void Drop(const std::string& reason);
  // Says once why a communicator does without.
  void Forgo(const JudgedProfile& profile, const std::string& reason);
  // Says once that it is in use, or why it is not.
  void NoteHostAllReduce(const JudgedProfile& profile, int ranks, const absl::Status& status);

  // Of communicators that have waited in vain for such ranks.
  std::set<int> sizes_with_ungated_ranks;

 private:
  void SayOnce(const std::string& line);

  std::vector<JudgedProfile> judged_;
  std::set<std::string> said_;
};

// Where a profile may need it, asks NCCL not to cache the settings that are given to one
// communicator at a time. NCCL listens only before its first call. Needs the gate's lock.
void AskNotToCache(const Module& nccl);
// Whether it has listened.
bool ReadsSettingsAfresh(const Module& nccl);

}  // namespace nccl_gate
