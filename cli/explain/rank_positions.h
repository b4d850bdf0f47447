// Where each rank stands in each of its communicators, from all that the logs tell of that.
#pragma once

#include <map>
#include <string>

#include "cli/explain/job.h"

namespace nccl_gate {

struct RankPosition {
  RankReport report;
  Identity who;
  int pid = kUntold;
  bool was_sent_too_much = false;  // NCCL says that a peer sent more than this rank expected.
};

struct GroupPositions {
  enum Source { kWatchdog, kRecorder, kRas };

  Source source = kWatchdog;
  std::map<int, RankPosition> ranks;  // By their rank in the group.
  int size = 0;                       // 0: not known.
  // Ranks that wait in a send or a receive count those, and not the group's collectives.
  bool is_comparable = true;
  bool is_guessed = false;  // Some of its ranks' lines do not name it.
};

// The group that PyTorch's lines do not name.
inline constexpr const char* kUnnamedGroup = "(unnamed)";

std::map<std::string, GroupPositions> PositionsOfRanks(const LogDigest& digest, const Job& job);

// The communicators of RAS's last answer, without those that have moved since the one before.
std::vector<std::pair<std::string, const RasCommunicator*>> StillCommunicators(
    const LogDigest& digest);

}  // namespace nccl_gate
