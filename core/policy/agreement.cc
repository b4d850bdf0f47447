#include "core/policy/agreement.h"

#include <algorithm>
#include <array>
#include <functional>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "core/policy/host_rules.h"
#include "core/settings/table.h"

namespace nccl_gate {
namespace {

using PeerGroup = std::vector<const PeerInfo*>;

constexpr const char* kCuMem = "NCCL_CUMEM_ENABLE";
constexpr const char* kCuMemHost = "NCCL_CUMEM_HOST_ENABLE";
constexpr const char* kMnnvl = "NCCL_MNNVL_ENABLE";

// The values of each switch, the one that turns most off first. No level is above NCCL's default.
struct OffSwitch {
  const char* name;
  std::array<std::string_view, 5> values;
};
constexpr OffSwitch kOffSwitches[] = {{kCuMem, {"0"}},
                                      {kCuMemHost, {"0"}},
                                      {"NCCL_WIN_ENABLE", {"0"}},
                                      {"NCCL_P2P_DISABLE", {"1"}},
                                      {"NCCL_P2P_LEVEL", {"LOC", "NVL", "NVB", "PIX", "PXB"}},
                                      {"NCCL_SHM_DISABLE", {"1"}},
                                      {compared::kSpill, {"1"}},
                                      {kMnnvl, {"0"}}};

std::string_view ValueOf(const PeerInfo& peer, std::string_view name) {
  const auto found = peer.values.find(name);
  return found == peer.values.end() ? std::string_view() : found->second;
}

// A difference in these was seen to hang or fail. For the rest, only NCCL's source suggests so.
bool IsFatal(std::string_view name, bool within_a_host) {
  return name == compared::kRelease || name == compared::kJobSize || name == "NCCL_PROTO" ||
         name == "NCCL_ALGO" || (name == kCuMem && within_a_host);
}

struct Groups {
  explicit Groups(const Peers& peers) {
    std::map<std::string_view, PeerGroup> by_host;
    for (const auto& [rank, peer] : peers) {
      job.push_back(&peer);
      by_host[peer.host_id].push_back(&peer);
    }
    for (auto& [id, group] : by_host) hosts.push_back(std::move(group));
  }

  bool UseMultiNodeNvlink() const {
    return hosts.size() > 1 && std::ranges::all_of(job, &PeerInfo::in_clique) &&
           std::ranges::any_of(job,
                               [](const PeerInfo* peer) { return ValueOf(*peer, kMnnvl) != "0"; });
  }

  // Whether hosts must share this value, and not only the ranks of each.
  bool SpansHosts(std::string_view name) const {
    if (name == kCuMem || name == "NCCL_WIN_ENABLE" || name == "NCCL_P2P_DISABLE" || name == kMnnvl)
      return UseMultiNodeNvlink();
    const SettingEntry* setting = FindSetting(name);
    return setting == nullptr ? name != compared::kSpill : setting->agreement == Agreement::kJob;
  }

  PeerGroup job;
  std::vector<PeerGroup> hosts;
};

std::string JoinSome(const std::vector<std::string>& items, size_t most) {
  const std::string shown =
      absl::StrJoin(std::span(items).first(std::min(most, items.size())), ", ");
  return items.size() <= most ? shown : absl::StrCat(shown, " and more");
}

std::vector<int> RanksOf(const PeerGroup& group) {
  std::vector<int> ranks(group.size());
  std::ranges::transform(group, ranks.begin(), &PeerInfo::rank);
  return ranks;
}

std::string DescribeGroup(const PeerGroup& group) {
  std::vector<std::string> hosts;
  for (const PeerInfo* peer : group) {
    if (hosts.size() < 4 && std::ranges::count(hosts, peer->host) == 0) hosts.push_back(peer->host);
  }
  return absl::StrCat(DescribeRanks(RanksOf(group)), " (", JoinSome(hosts, 3), ")");
}

std::optional<Difference> CompareValue(const PeerGroup& group, std::string_view name,
                                       bool within_a_host) {
  std::map<std::string_view, PeerGroup> by_value;
  for (const PeerInfo* peer : group) by_value[ValueOf(*peer, name)].push_back(peer);
  if (by_value.size() < 2) return std::nullopt;
  std::vector<std::pair<std::string_view, PeerGroup>> sides(by_value.begin(), by_value.end());
  std::ranges::stable_sort(sides, {}, [](const auto& side) { return side.second.size(); });
  // The smallest two, and the largest.
  const size_t values = sides.size();
  if (values > 3) sides.erase(sides.begin() + 2, sides.end() - 1);
  std::vector<std::string> parts;
  parts.reserve(sides.size());
  for (const auto& [value, holders] : sides) {
    parts.push_back(absl::StrCat(value.empty() ? "unset" : value, " on ", DescribeGroup(holders)));
  }
  return Difference{absl::StrCat(name, " is ", absl::StrJoin(parts, ", but "),
                                 values > 3 ? absl::StrCat(", among ", values, " values") : ""),
                    IsFatal(name, within_a_host), RanksOf(sides[0].second)};
}

class Reconciler {
 public:
  // `is_asked`: the ranks wait under NCCL_GATE_INIT_TIMEOUT.
  Reconciler(Peers& peers, Concessions& concessions, bool is_asked)
      : peers_(peers), concessions_(concessions), is_asked_(is_asked) {}

  void Impose(const PeerGroup& group, const char* name, std::string_view value,
              const std::string& reason) {
    const auto lacks_it = [&](const PeerInfo* peer) { return ValueOf(*peer, name) != value; };
    // If one rank can no longer change, changing the others would only add a difference.
    if (std::ranges::any_of(
            group, [&](const PeerInfo* peer) { return lacks_it(peer) && !CanChange(*peer, name); }))
      return;
    for (const PeerInfo* member : group) {
      if (!lacks_it(member)) continue;
      PeerInfo& peer = peers_.at(member->rank);
      const PeerInfo::Values own =
          name == std::string_view(kCuMem) ? peer.values_without_cumem : PeerInfo::Values();
      Concede(peer, name, value, reason);
      // What this rank needs once cuMem is off.
      for (const auto& [other, needed] : own) {
        if (!TurnsOff(other, needed) || ValueOf(peer, other) == needed) continue;
        if (other == kCuMemHost) {
          peer.values[other] = needed;  // It goes with cuMem by itself.
        } else {
          Concede(peer, other, needed, reason);
        }
      }
    }
  }

  void FollowWeakest(const PeerGroup& group, const OffSwitch& off) {
    for (const std::string_view value : off.values) {
      if (value.empty()) return;
      const auto weakest = std::ranges::find_if(
          group, [&](const PeerInfo* peer) { return ValueOf(*peer, off.name) == value; });
      if (weakest == group.end()) continue;
      if (!is_asked_ && (*weakest)->users_values.contains(off.name)) return;
      return Impose(group, off.name, value,
                    absl::StrCat(DescribeRank(**weakest), " has ", off.name, "=", value));
    }
  }

 private:
  bool CanChange(const PeerInfo& peer, std::string_view name) const {
    if (is_asked_) return !peer.is_frozen;
    return peer.leeway >= (IsReadBeforeRanksMeet(name) ? Leeway::kAll : Leeway::kLinks);
  }

  void Concede(PeerInfo& peer, const std::string& name, std::string_view value,
               const std::string& reason) {
    peer.values[name] = value;
    concessions_[peer.rank].push_back({name, std::string(value), reason});
  }

  Peers& peers_;
  Concessions& concessions_;
  bool is_asked_;
};

}  // namespace

bool TurnsOff(std::string_view name, std::string_view value) {
  return std::ranges::any_of(kOffSwitches, [&](const OffSwitch& off) {
    return off.name == name && !value.empty() && std::ranges::count(off.values, value) != 0;
  });
}

std::string DescribeRanks(const std::vector<int>& ranks) {
  std::vector<std::string> runs;
  for (size_t first = 0, last = 0; first < ranks.size(); first = ++last) {
    while (last + 1 < ranks.size() && ranks[last + 1] == ranks[last] + 1) ++last;
    runs.push_back(first == last ? absl::StrCat(ranks[first])
                                 : absl::StrCat(ranks[first], "-", ranks[last]));
  }
  return absl::StrCat(ranks.size() == 1 ? "rank " : "ranks ", JoinSome(runs, 12));
}

std::string DescribeRank(const PeerInfo& peer) { return DescribeGroup({&peer}); }

std::vector<int> RanksNotIn(const Peers& peers, int ranks) {
  std::vector<int> missing;
  for (int rank = 0; rank < ranks; ++rank) {
    if (!peers.contains(rank)) missing.push_back(rank);
  }
  return missing;
}

std::vector<Difference> Compare(const Peers& peers) {
  // Only known names are compared, so that a peer that sends many cannot make this slow.
  std::vector<std::string_view> names = {compared::kRelease, compared::kJobSize};
  for (const SettingEntry& setting : kNcclSettings) {
    if (setting.agreement != Agreement::kNone) names.emplace_back(setting.name);
  }
  names.insert(names.end(), {compared::kProfile, compared::kDriver});

  const Groups groups(peers);
  std::vector<Difference> differences;
  for (const std::string_view name : names) {
    std::optional<Difference> found;
    if (groups.SpansHosts(name)) found = CompareValue(groups.job, name, groups.hosts.size() == 1);
    for (auto host = groups.hosts.begin(); !found && host != groups.hosts.end(); ++host) {
      if (host->size() > 1) found = CompareValue(*host, name, /*within_a_host=*/true);
    }
    if (found) differences.push_back(*std::move(found));
  }
  std::ranges::stable_sort(differences, std::greater(), &Difference::is_fatal);
  return differences;
}

void SettleHost(Peers& peers, const std::set<int>& ranks, Concessions& concessions) {
  PeerGroup host;
  for (const int rank : ranks) host.push_back(&peers.at(rank));
  Reconciler reconciler(peers, concessions, /*is_asked=*/false);
  for (const OffSwitch& off : kOffSwitches) reconciler.FollowWeakest(host, off);
}

Settlement Settle(Peers& peers) {
  std::set<std::string> profiles;
  bool all_wait = true;
  for (auto& [rank, peer] : peers) {
    peer.is_frozen |= !peer.waits;
    all_wait &= peer.waits;
    profiles.emplace(ValueOf(peer, compared::kProfile));
  }
  const Groups groups(peers);
  Settlement settlement;
  Reconciler reconciler(peers, settlement.concessions, /*is_asked=*/true);
  if (groups.UseMultiNodeNvlink()) {
    // Doing without it costs less than doing without cuMem or P2P on every host.
    const auto unfit = std::ranges::find_if(groups.job, [&](const PeerInfo* peer) {
      return peer->lacks_imex || ValueOf(*peer, kMnnvl) == "0" ||
             ValueOf(*peer, kCuMem) != ValueOf(*groups.job[0], kCuMem) ||
             ValueOf(*peer, "NCCL_P2P_DISABLE") != ValueOf(*groups.job[0], "NCCL_P2P_DISABLE");
    });
    if (unfit != groups.job.end()) {
      reconciler.Impose(groups.job, kMnnvl, "0",
                        (*unfit)->lacks_imex ? DescribeRank(**unfit) + " has no IMEX channel"
                                             : "not every host can use multi-node NVLink");
    }
  }
  for (const OffSwitch& off : kOffSwitches) {
    if (groups.SpansHosts(off.name)) {
      reconciler.FollowWeakest(groups.job, off);
    } else {
      for (const PeerGroup& host : groups.hosts) reconciler.FollowWeakest(host, off);
    }
  }
  if (const std::vector<Difference> left = Compare(peers); !left.empty() && left[0].is_fatal)
    settlement.conflict = left[0].text;
  if (all_wait) settlement.same_profile = profiles.size() == 1;
  return settlement;
}

Plan PlanConcessions(std::span<const Concession> concessions, const UserSettings& user,
                     const Plan& in_force) {
  Plan more;
  for (const auto& [name, value, reason] : concessions) {
    const auto planned = in_force.settings.find(name);
    // The ranks of one process all bring the same concessions.
    if (!TurnsOff(name, value) || (planned != in_force.settings.end() && planned->second == value))
      continue;
    std::string action = "keeping segments out of /dev/shm here too, so that the ranks agree";
    if (name != compared::kSpill) {
      const UserSetting* own = user.Find(name);
      more.settings[name] = value;
      action =
          absl::StrCat("setting ", name, "=", value,
                       own == nullptr ? "" : ", overriding " + own->value + " from " + own->source,
                       ": the ranks must agree");
    } else if (in_force.repairs.contains(Repair::kSharedMemory)) {
      continue;
    } else {
      more.repairs.insert(Repair::kSharedMemory);
    }
    more.Add(
        Handling::kRepair,
        {name == kMnnvl ? Cause("fabric-unavailable") : Cause("ranks-differ"), reason, action});
  }
  return more;
}

bool IsAboutAPeer(Cause cause) {
  return cause == Cause("rank-lost") || cause == Cause("rank-missing") ||
         cause == Cause("ranks-differ");
}

std::set<std::string> HostsThatCanSpill(const Peers& peers) {
  std::set<std::string> hosts;
  for (const PeerGroup& host : Groups(peers).hosts) {
    const auto can_fetch = [&](const PeerInfo* peer) {
      return ValueOf(*peer, compared::kSpill) == "1" && !peer->socket_scope.empty() &&
             peer->socket_scope == host[0]->socket_scope;
    };
    if (std::ranges::all_of(host, can_fetch)) hosts.insert(host[0]->host_id);
  }
  return hosts;
}

}  // namespace nccl_gate
