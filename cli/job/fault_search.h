// Finds the host or the link that makes a job's all-reduce fail or crawl.
#pragma once

#include <functional>
#include <vector>

#include "cli/doctor/self_test.h"

namespace nccl_gate::cli {

// Hosts, by their numbers.
using HostGroup = std::vector<int>;

// Runs an all-reduce in each group, side by side. No host is in two.
using RunGroups = std::function<std::vector<SelfTestRun>(const std::vector<HostGroup>&)>;

struct GroupResult {
  HostGroup hosts;
  SelfTestRun run;
};

struct FaultSearch {
  SelfTestRun whole;
  std::vector<GroupResult> pairs;
  double usual_speed = 0;  // The pairs' upper quartile, in GB/s.
  // One host or the two ends of a link, with a run that shows it. If that passed, it was slow.
  std::vector<GroupResult> faults;
};

FaultSearch SearchForFaults(int hosts, const RunGroups& run);

}  // namespace nccl_gate::cli
