#pragma once

#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "cli/explain/job.h"

namespace nccl_gate {

// Every message of one cause, folded.
struct LogFinding {
  Cause cause;
  Certainty certainty;
  Excerpt evidence;
  std::string_view action;
  // Where the cause is. For a rank that is lost, missing or different, that is not who reports it.
  Identity culprit;
  uint64_t count = 1;
  std::set<Identity> reporters;
  std::string peer;           // The other end that most of them name.
  bool is_from_gate = false;  // The evidence is a line of the gate's own.
};

// All that the logs show, effects included. The strongest comes first, and of equals the earliest.
std::vector<LogFinding> FindCauses(const LogDigest& digest, const Job& job);

// Whether the logs show `a` to come before `b`. Without times, only lines of one file compare.
bool Precedes(const Excerpt& a, const Excerpt& b, const LogDigest& digest);

// The ranks that report what the failure of another does to them.
std::set<int> RanksThatWaited(const LogDigest& digest, const Job& job);

bool ShowsFailure(const LogDigest& digest);

}  // namespace nccl_gate
