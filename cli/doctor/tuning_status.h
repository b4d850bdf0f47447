// What `doctor` says about tuning.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

#include "core/policy/profile_rules.h"

namespace nccl_gate::cli {

struct TuningStatus {
  tuner::Fingerprint here;
  std::vector<JudgedProfile> profiles;  // Those that a job started from here would find.
  std::string why_it_may_pay;           // Empty where there is no reason to think so.
};

TuningStatus ReadTuningStatus(const Facts& facts, const UserSettings& user, const Plan& plan);

std::string TuningToText(const TuningStatus& status);
nlohmann::ordered_json TuningToJson(const TuningStatus& status);

}  // namespace nccl_gate::cli
