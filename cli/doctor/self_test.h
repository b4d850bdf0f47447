#pragma once

#include <chrono>
#include <functional>
#include <string>
#include <vector>

#include "core/base/process.h"
#include "core/causes/cause.h"
#include "core/facts/facts.h"

namespace nccl_gate::cli {

struct Timing {
  uint64_t bytes = 0;
  double microseconds = 0;

  double gigabytes_per_second() const { return static_cast<double>(bytes) / microseconds / 1e3; }
};

struct SelfTestRun {
  bool passed = false;
  std::string failure;
  std::string last_warning;  // NCCL's.
  std::vector<Timing> timings;
};

// Of the largest size, in GB/s. Zero if it failed.
double SpeedOf(const SelfTestRun& run);

struct SelfTest {
  std::string skipped;  // The reason; empty if it ran.
  SelfTestRun stock;
  SelfTestRun gated;
};

// Empty if it may run.
std::string ReasonToSkipSelfTest(const Facts& facts);

// Runs a checked all-reduce without the gate, then with it. Each run ends at `limit`.
SelfTest RunSelfTest(const Facts& facts, std::chrono::seconds limit);

// The run with the gate again, with these changes, where RunSelfTest was not skipped.
SelfTestRun RunGatedSelfTest(const Facts& facts, EnvironmentChanges changes,
                             std::chrono::seconds limit);

// This machine's ranks in a self-test that spans hosts.
struct SelfTestPart {
  std::string gpus;  // Their numbers, separated by commas.
  int first_rank = 0;
  int ranks = 0;  // On all hosts.
  // NCCL's id. The part with the first rank gets none, and announces the one that it makes.
  std::string id;
  std::function<void(const std::string& id)> announce;
  std::function<bool()> is_called_off;  // Asked ten times a second.
};
SelfTestRun RunSelfTestPart(const Facts& facts, const SelfTestPart& part,
                            std::chrono::seconds limit);

// What NCCL's warning shows, or else that it failed.
Finding FindingOf(const SelfTestRun& failed);

}  // namespace nccl_gate::cli
