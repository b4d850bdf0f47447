#include "core/policy/profile_rules.h"

#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "core/base/text.h"
#include "core/policy/planner.h"

namespace nccl_gate {
namespace {

constexpr const char* kChannelVariables[] = {"NCCL_MIN_NCHANNELS", "NCCL_MAX_NCHANNELS",
                                             "NCCL_MIN_NRINGS",    "NCCL_MAX_NRINGS",
                                             "NCCL_MIN_CTAS",      "NCCL_MAX_CTAS"};
constexpr const char* kOtherSpeedVariables[] = {
    "NCCL_NTHREADS",     "NCCL_SHM_LOCALITY",     "NCCL_ALGO",
    "NCCL_PROTO",        "NCCL_SOCKET_NTHREADS",  "NCCL_NSOCKS_PERTHREAD",
    "NCCL_GATE_NET_SHM", "NCCL_GATE_NET_THREADS", "NCCL_GATE_NET_STREAMS"};

std::string UserValue(const UserSettings& user, std::string_view name) {
  const UserSetting* setting = user.Find(name);
  return setting == nullptr ? "" : setting->value;
}

std::string ListVariables(const UserSettings& user, std::span<const char* const> names,
                          std::string list = "") {
  for (const char* name : names) tuner::AppendVariable(list, name, UserValue(user, name));
  return list;
}

std::string DescribeConditions(const Plan& plan) {
  std::vector<std::string> parts;
  parts.reserve(plan.settings.size());
  for (const auto& [name, value] : plan.settings) {
    // Profiles are measured without windows.
    if (name != "NCCL_WIN_ENABLE") parts.push_back(absl::StrCat(name, "=", value));
  }
  // The other repairs go by each process's own limits and GPUs, so ranks may differ in them.
  if (plan.repairs.contains(Repair::kMemoryPools)) {
    parts.emplace_back(kRepairNames[static_cast<int>(Repair::kMemoryPools)]);
  }
  return absl::StrJoin(parts, " ");
}

// Where all pairs are alike, what was measured on some of the GPUs holds for any of them. Trials
// play no part, since which of them run depends on the way in.
std::string DescribeTopology(const Machine& machine) {
  if (machine.links.empty()) return "one GPU";
  std::set<std::string> kinds;
  std::string pairs;
  for (const Link& link : machine.links) {
    const std::string kind = absl::StrCat(kPathNames[static_cast<int>(link.path)],
                                          link.p2p.claimed ? "" : " without P2P");
    kinds.insert(kind);
    absl::StrAppend(&pairs, link.first, link.second, kind);
  }
  if (kinds.size() == 1) return "every pair " + *kinds.begin();
  return absl::StrCat(machine.gpus.size(), " GPUs with pairs ", absl::StrJoin(kinds, ", "),
                      ", layout ", Digest(pairs).substr(0, 6));
}

// Empty if every pair that NCCL would use at that level is proven to work.
std::string DoubtAboutLevel(const Machine& machine, Path level) {
  if (machine.links.empty()) return "this process sees no pair of GPUs";
  for (const Gpu& gpu : machine.gpus) {
    if (gpu.in_fabric_clique) return "the level also binds the other hosts of an NVLink domain";
  }
  for (const Link& link : machine.links) {
    const bool is_used = link.p2p.claimed && (link.path <= level || link.path == Path::kUnknown);
    if (!is_used || link.p2p.trial.works()) continue;
    return absl::StrCat(
        "P2P between GPUs ", link.first, " and ", link.second,
        link.p2p.trial.broken() ? " is broken: " : " is not proven: ", link.p2p.trial.Describe());
  }
  return "";
}

std::string FindMismatch(const tuner::Profile& profile, const Machine& machine,
                         const UserSettings& user, tuner::Fingerprint here) {
  const std::string tuner_plugin = UserValue(user, "NCCL_TUNER_PLUGIN");
  if (!tuner_plugin.empty() && !tuner::NamesGateTuner(tuner_plugin))
    return "NCCL_TUNER_PLUGIN is set; name that tuner in NCCL_GATE_VENDOR_TUNER instead";
  if (!profile.measured_under) return "";
  const tuner::Fingerprint& measured = *profile.measured_under;
  // Before the comparison, because a broken pair may also have changed the plan.
  if (const auto level = profile.settings.find(tuner::kP2pLevel); level != profile.settings.end()) {
    const std::string doubt =
        DoubtAboutLevel(machine, level->second == "PHB" ? Path::kPhb : Path::kSys);
    if (!doubt.empty())
      return absl::StrCat("it sets ", level->first, "=", level->second, ", but ", doubt);
  }
  for (const auto& [name, value] : profile.settings) {
    if (UserHasChosen(user, name))
      return absl::StrCat("it sets ", name, ", and your own setting stands");
  }
  std::tie(here.ranks, here.nodes) = std::tie(measured.ranks, measured.nodes);
  for (const std::string& differences :
       {SharedDifferences(measured, here), LocalDifferences(measured, here)}) {
    if (!differences.empty()) return differences;
  }
  const tuner::InitSettings process_wide = tuner::ForTheProcess(profile.settings);
  if (process_wide.empty() || std::ssize(machine.gpus) <= measured.ranks) return "";
  return absl::StrCat("it sets ", tuner::Describe(process_wide), " for the whole process, but was ",
                      "measured on only ", measured.ranks, " of the ", machine.gpus.size(),
                      " visible GPUs");
}

}  // namespace

bool UserHasChosen(const UserSettings& user, std::string_view setting) {
  return !(setting == tuner::kLeastChannels ? ListVariables(user, kChannelVariables)
                                            : UserValue(user, setting))
              .empty();
}

tuner::Fingerprint FingerprintOf(const Facts& facts, const UserSettings& user, const Plan& plan,
                                 const std::string& net_plugin) {
  std::set<std::string_view> models;
  for (const Gpu& gpu : facts.machine.gpus) models.insert(gpu.name);
  std::string variables =
      ListVariables(user, kOtherSpeedVariables, ListVariables(user, kChannelVariables));
  if (!UserValue(user, "NCCL_GRAPH_FILE").empty())
    tuner::AppendVariable(variables, "NCCL_GRAPH_FILE", "(a file)");
  return {.nccl = FormatNcclVersion(facts.library ? facts.library->version : 0),
          .gpus = absl::StrJoin(models, " + "),
          .plan = DescribeConditions(plan),
          .links = ListVariables(user, tuner::kLinkVariables),
          .host = tuner::HostFingerprint{facts.machine.driver_release,
                                         DescribeTopology(facts.machine), net_plugin, variables}};
}

std::vector<JudgedProfile> JudgeProfiles(std::span<const SharedProfile> files, const Facts& facts,
                                         const UserSettings& user, const tuner::Fingerprint& here) {
  std::vector<JudgedProfile> judged;
  tuner::InitSettings process_wide;
  for (const SharedProfile& file : files) {
    const absl::StatusOr<tuner::Profile> profile = file.error.empty()
                                                       ? tuner::ParseProfile(file.contents)
                                                       : absl::UnavailableError(file.error);
    judged.push_back({file, profile.value_or(tuner::Profile()),
                      profile.ok() ? FindMismatch(*profile, facts.machine, user, here)
                                   : std::string(profile.status().message())});
    if (judged.back().mismatch.empty() && process_wide.empty())
      process_wide = tuner::ForTheProcess(profile->settings);
  }
  for (JudgedProfile& entry : judged) {
    if (entry.mismatch.empty() && tuner::ForTheProcess(entry.profile.settings) != process_wide)
      entry.mismatch = "another profile sets " + tuner::Describe(process_wide);
  }
  std::stable_sort(judged.begin(), judged.end(), [](const auto& first, const auto& second) {
    return first.mismatch.size() < second.mismatch.size();
  });
  return judged;
}

void PlanForProfiles(std::span<const JudgedProfile> profiles, const Facts& facts,
                     const UserSettings& user, Plan& plan) {
  Planner planner(facts, user);
  for (const JudgedProfile& entry : profiles) {
    if (entry.mismatch.empty())
      planner.tuned_buffer_bytes = std::max(planner.tuned_buffer_bytes, entry.profile.memory_bytes);
  }
  if (planner.tuned_buffer_bytes == 0 || !facts.machine.shm.exists ||
      plan.repairs.contains(Repair::kSharedMemory) || plan.skipped.contains(Cause("shm-too-small")))
    return;
  planner.plan = std::move(plan);
  PlanSpilling(planner);
  plan = std::move(planner.plan);
}

void WidenForProfiles(std::span<const SharedProfile> files, const UserSettings& user,
                      ProbeScope& scope) {
  if (!scope.farthest_p2p || UserHasChosen(user, tuner::kP2pLevel)) return;
  for (const SharedProfile& file : files) {
    const absl::StatusOr<tuner::Profile> profile = tuner::ParseProfile(file.contents);
    if (profile.ok() && profile->settings.contains(tuner::kP2pLevel))
      scope.farthest_p2p = Path::kSys;
  }
}

std::vector<std::string> P2pLevelsToTry(const Facts& facts, const UserSettings& user,
                                        const Plan& plan) {
  Planner planner(facts, user);
  planner.plan = plan;
  const Machine& machine = facts.machine;
  // On AMD, NCCL crosses host bridges by itself only between two GPUs.
  if (!ReachOfP2p(planner).farthest || UserHasChosen(user, tuner::kP2pLevel) ||
      plan.settings.contains(tuner::kP2pLevel) || (machine.amd_cpu && machine.gpus.size() <= 2)) {
    return {};
  }
  std::vector<std::string> levels;
  for (const Path level : {Path::kPhb, Path::kSys}) {
    const bool adds_a_pair =
        std::any_of(machine.links.begin(), machine.links.end(),
                    [&](const Link& link) { return link.p2p.claimed && link.path == level; });
    if (adds_a_pair && DoubtAboutLevel(machine, level).empty())
      levels.emplace_back(kPathNames[static_cast<int>(level)]);
  }
  return levels;
}

std::string WhyTuningMayPay(const Facts& facts, const UserSettings& user, const Plan& plan) {
  if (!P2pLevelsToTry(facts, user, plan).empty())
    return "P2P works across the host bridges here, and NCCL leaves it unused";
  Planner planner(facts, user);
  planner.plan = plan;
  const std::optional<Path> reach = ReachOfP2p(planner).farthest;
  const std::vector<Link>& links = facts.machine.links;
  if (std::any_of(links.begin(), links.end(),
                  [&](const Link& link) { return !reach || !link.p2p.usable(); })) {
    return "the GPUs exchange data through host memory, over few channels";
  }
  const bool has_pcie = std::any_of(links.begin(), links.end(), [](const Link& link) {
    return link.path != Path::kNvl && link.path != Path::kUnknown;
  });
  return has_pcie ? "the GPUs are linked by PCIe, where NCCL opens few channels" : "";
}

}  // namespace nccl_gate
