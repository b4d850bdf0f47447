#include "core/policy/tuner_rules.h"

#include <algorithm>

#include "absl/strings/str_cat.h"

namespace nccl_gate::tuner {

Setup ChooseSetup(const Situation& situation, const Profile* profile) {
  Setup setup = {.avoid_multicast = situation.one_host && !situation.multicast_works};
  if (profile == nullptr) return setup;

  if (!profile->settings.empty() && !situation.has_its_settings) {
    setup.remark = "its settings are not in force";
    return setup;
  }
  if (!situation.one_host && !situation.same_profile_on_all_hosts) {
    setup.remark = absl::StrCat(
        "the communicator ",
        situation.here.nodes > 1 ? "spans hosts" : "may span hosts over NVLink",
        "; if every host has this same file, set NCCL_GATE_PROFILE_ALL_HOSTS=1 on all of them");
    return setup;
  }
  if (profile->measured_under) {
    setup.remark = Describe(SharedDifferences(*profile->measured_under, situation.here));
    if (!setup.remark.empty()) return setup;
    setup.remark = Describe(LocalDifferences(*profile->measured_under, situation.here));
    // Another host may see no difference, and follow the profile.
    if (!setup.remark.empty() && situation.one_host) return setup;
  }
  setup.rules = profile->rules;
  setup.usual_channels = profile->usual_channels;
  if (!profile->settings.empty()) setup.settings = Describe(profile->settings);
  if (situation.all_gather_takes_channels) return setup;
  const int sure_channels = std::max(NumberOf(profile->settings, kLeastChannels), 1);
  // Without its count the rule might be slower than NCCL's choice.
  setup.unsafe_rules = std::erase_if(setup.rules, [&](const Rule& rule) {
    return rule.collective == Collective::kAllGather && rule.choice.channels > sure_channels &&
           TakesChannelCount(rule.choice.algorithm);
  });
  return setup;
}

}  // namespace nccl_gate::tuner
