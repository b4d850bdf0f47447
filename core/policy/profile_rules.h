// Rules on where a tuning profile applies.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "core/policy/policy.h"
#include "core/probe/shared_facts.h"
#include "core/profile/profile.h"

namespace nccl_gate {

// What a profile measured in this process would be tied to, bar the counts of ranks and nodes.
// `net_plugin` names the one that NCCL will load.
tuner::Fingerprint FingerprintOf(const Facts& facts, const UserSettings& user, const Plan& plan,
                                 const std::string& net_plugin);

struct JudgedProfile {
  SharedProfile file;
  tuner::Profile profile;
  std::string mismatch;  // Why it does not apply here. Empty if it does, given its number of ranks.
};

// Those that apply come first, and then the others, the nearest miss first. All that apply have the
// same process-wide settings.
std::vector<JudgedProfile> JudgeProfiles(std::span<const SharedProfile> files, const Facts& facts,
                                         const UserSettings& user, const tuner::Fingerprint& here);

// Makes room in /dev/shm for what the profiles that apply add to NCCL's buffers.
void PlanForProfiles(std::span<const JudgedProfile> profiles, const Facts& facts,
                     const UserSettings& user, Plan& plan);

// Has the probe try the pairs that a profile's P2P level would put to use.
void WidenForProfiles(std::span<const SharedProfile> files, const UserSettings& user,
                      ProbeScope& scope);

// The values of NCCL_P2P_LEVEL that each put more pairs to use, all of them proven to work.
std::vector<std::string> P2pLevelsToTry(const Facts& facts, const UserSettings& user,
                                        const Plan& plan);

// A clause, or empty where all pairs use NVLink, for which NCCL's own choices are made.
std::string WhyTuningMayPay(const Facts& facts, const UserSettings& user, const Plan& plan);

// Whether the user has set this one of a profile's settings, or a variable that does its job.
bool UserHasChosen(const UserSettings& user, std::string_view setting);

}  // namespace nccl_gate
