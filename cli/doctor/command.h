#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>

#include "absl/status/statusor.h"

namespace nccl_gate {
struct Plan;
}

namespace nccl_gate::cli {

struct DoctorOptions {
  bool json = false;
  bool strict = false;
  bool no_self_test = false;
  bool search = false;
  bool job = false;
  std::string address;
  int timeout = 0;
  int expect_gpus = 0;
  double min_bandwidth = 0;
  std::string metrics_file;
  std::string hardware_report_file;
};

// Returns the exit status.
absl::StatusOr<int> Doctor(const DoctorOptions& options);

// So that a check which never gets to its end does not leave an earlier one's success there.
void WriteUnfinishedMetrics(const std::string& path);

struct SelfTest;
struct SelfTestRun;
nlohmann::ordered_json RunToJson(const SelfTestRun& run);
nlohmann::ordered_json SelfTestToJson(const SelfTest& test);

int DoctorStatus(const Plan& plan, const DoctorOptions& options, bool spans_hosts);

}  // namespace nccl_gate::cli
