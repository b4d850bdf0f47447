// Decides what the tuner may go by in one communicator. Ranks that choose differently hang, so
// nothing here may depend on a fact in which the ranks can differ.
#pragma once

#include <string>
#include <vector>

#include "core/profile/profile.h"

namespace nccl_gate::tuner {

struct Situation {
  Fingerprint here;
  bool one_host = false;
  bool multicast_works = true;
  bool same_profile_on_all_hosts = false;  // The user says so.
  bool has_its_settings = false;           // The core has given the communicator the profile's.
  // From 2.29.2 NCCL asks about grouped broadcasts as if they were an all-gather, and crashes on a
  // channel count above the communicator's, which a tuner is not told.
  bool all_gather_takes_channels = false;
};

struct Setup {
  bool avoid_multicast = false;
  std::vector<Rule> rules;
  std::string settings;
  int usual_channels = 0;
  size_t unsafe_rules = 0;  // All-gather rules left out for their channel count.
  // Why the profile is ignored, or why it is followed although it may not fit. Often empty.
  std::string remark;
};

// `profile` may be null.
Setup ChooseSetup(const Situation& situation, const Profile* profile);

}  // namespace nccl_gate::tuner
