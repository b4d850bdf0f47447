#include "cli/doctor/tuning_status.h"

#include <nlohmann/json.hpp>

#include "absl/strings/str_cat.h"
#include "core/base/text.h"
#include "core/settings/net_plugins.h"

namespace nccl_gate::cli {
namespace {

std::string DescribeProfile(const JudgedProfile& entry) {
  if (!entry.mismatch.empty()) return "does not apply: " + entry.mismatch;
  const tuner::Profile& profile = entry.profile;
  std::string text = "applies";
  if (profile.measured_under)
    absl::StrAppend(&text, " to ", profile.measured_under->ranks, " ranks");
  absl::StrAppend(&text, ": ", profile.rules.size(),
                  profile.rules.size() == 1 ? " rule" : " rules");
  if (!profile.settings.empty()) absl::StrAppend(&text, " on ", tuner::Describe(profile.settings));
  if (profile.memory_bytes != 0) {
    absl::StrAppend(&text, ", for ", FormatBytes(profile.memory_bytes),
                    " more in each rank of each communicator");
  }
  if (!profile.host_all_reduce.empty()) {
    absl::StrAppend(
        &text, "; the experimental host all-reduce for ",
        tuner::DescribeSizes(profile.host_all_reduce),
        tuner::MayUseHostAllReduce() ? "" : " is turned off by NCCL_GATE_HOST_ALL_REDUCE");
  }
  return text;
}

}  // namespace

TuningStatus ReadTuningStatus(const Facts& facts, const UserSettings& user, const Plan& plan) {
  TuningStatus status = {FingerprintOf(facts, user, plan, net::DescribePlugins(user))};
  status.profiles = JudgeProfiles(ReadProfiles(), facts, user, status.here);
  if (plan.verdict() != Verdict::kUnworkable)
    status.why_it_may_pay = WhyTuningMayPay(facts, user, plan);
  return status;
}

std::string TuningToText(const TuningStatus& status) {
  std::string text;
  for (const JudgedProfile& entry : status.profiles) {
    absl::StrAppend(&text, "tuning: ", Sanitise(entry.file.path), " ",
                    Sanitise(DescribeProfile(entry)), "\n");
  }
  const bool is_tuned = !status.profiles.empty() && status.profiles.front().mismatch.empty();
  if (!is_tuned && !status.why_it_may_pay.empty()) {
    absl::StrAppend(&text, "tuning: no profile applies. `nccl-gate tune --install` is likely to ",
                    "pay, because ", status.why_it_may_pay, ".\n");
  }
  return text.empty() ? "" : text + "\n";
}

nlohmann::ordered_json TuningToJson(const TuningStatus& status) {
  using Object = nlohmann::ordered_json;
  Object profiles = Object::array();
  for (const auto& [file, profile, mismatch, differences] : status.profiles) {
    profiles.push_back(
        {{"path", file.path},
         {"applies", mismatch.empty()},
         {"reason", mismatch},
         {"ranks", profile.measured_under ? Object(profile.measured_under->ranks) : Object()},
         {"settings", profile.settings},
         {"memory_bytes", profile.memory_bytes},
         {"host_all_reduce", !profile.host_all_reduce.empty() && tuner::MayUseHostAllReduce()}});
  }
  const tuner::Fingerprint& here = status.here;
  const tuner::HostFingerprint host = here.host.value_or(tuner::HostFingerprint());
  return {{"profiles", profiles},
          {"likely_to_pay", !status.why_it_may_pay.empty()},
          {"why", status.why_it_may_pay},
          {"here",
           {{"nccl", here.nccl},
            {"gpus", here.gpus},
            {"plan", here.plan},
            {"links", here.links},
            {"driver", host.driver},
            {"topology", host.topology},
            {"net_plugin", host.transport},
            {"variables", host.variables}}}};
}

}  // namespace nccl_gate::cli
