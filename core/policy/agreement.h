// Rules on what a communicator's ranks must agree on.
#pragma once

#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "core/policy/peer_info.h"

namespace nccl_gate {

struct Difference {
  std::string text;  // Names the values, and who holds each, the minority first.
  bool is_fatal = false;
  std::vector<int> minority;
};

// At most one for each value that the ranks must share, the fatal ones first.
std::vector<Difference> Compare(const Peers& peers);

// "ranks 1, 4-7".
std::string DescribeRanks(const std::vector<int>& ranks);
std::string DescribeRank(const PeerInfo& peer);
std::vector<int> RanksNotIn(const Peers& peers, int ranks);

// A feature that one rank is to turn off for another's sake.
struct Concession {
  std::string name;
  std::string value;
  std::string reason;
};

// By rank.
using Concessions = std::map<int, std::vector<Concession>>;

// Whether this value of a switch that ranks must share turns a feature off.
bool TurnsOff(std::string_view name, std::string_view value);

// Brings these ranks of one host, as far as their leeway goes, to what the gate or the machine has
// turned off for any of them. What users set is theirs to agree on. `peers` gets the new values.
void SettleHost(Peers& peers, const std::set<int>& ranks, Concessions& concessions);

struct Settlement {
  Concessions concessions;
  std::optional<std::string> conflict;  // A fatal difference that is left.
  // Absent if any rank skips the wait: that one cannot rely on the answer, so no rank may.
  std::optional<bool> same_profile;
};

// Brings the ranks that wait to the plan that suits the weakest, of each host or of the job as the
// setting needs. `peers` gets the new values.
Settlement Settle(Peers& peers);

// What concessions add to a rank's plan. It takes none that would turn anything on.
Plan PlanConcessions(std::span<const Concession> concessions, const UserSettings& user,
                     const Plan& in_force);

// Whether the cause only says that another rank has gone or differs, which is no news to that rank.
bool IsAboutAPeer(Cause cause);

// The hosts on which every rank can fetch a segment that has no file. Needs all ranks.
std::set<std::string> HostsThatCanSpill(const Peers& peers);

}  // namespace nccl_gate
