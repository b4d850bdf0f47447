#include "core/probe/shared_facts.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <set>
#include <span>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "core/base/file.h"
#include "core/base/log.h"
#include "core/base/process.h"
#include "core/facts/facts_json.h"
#include "core/probe/fact_cache.h"
#include "core/probe/host.h"
#include "core/probe/private_files.h"
#include "core/probe/prober.h"
#include "core/profile/profile.h"
#include "core/profile/store.h"
#include "core/settings/settings_reader.h"
#include "core/settings/variables.h"
#include "nccl_gate/nccl_gate.h"

namespace nccl_gate {
namespace {

struct stat StatusOf(const std::string& path) {
  struct stat status {};
  stat(path.c_str(), &status);
  return status;
}

// The kernel gives a new container the numbers of one that has ended, for its namespace and its
// file systems alike. The times at which they were made tell the two apart.
std::string ContainerKey() {
  std::string key = absl::StrCat(StatusOf("/proc/self/ns/mnt").st_ino);
  for (const char* path : {"/", "/dev/shm", "/dev/fd"}) {
    struct statx status {};
    statx(AT_FDCWD, path, AT_SYMLINK_NOFOLLOW, STATX_BASIC_STATS | STATX_BTIME, &status);
    // Older kernels keep no time of birth in memory. A link is never changed, so it needs none.
    const statx_timestamp made = S_ISLNK(status.stx_mode) ? status.stx_ctime : status.stx_btime;
    absl::StrAppend(&key, " ", status.stx_dev_major, ":", status.stx_dev_minor, ":", status.stx_ino,
                    " ", made.tv_sec, ".", made.tv_nsec);
  }
  return key;
}

// Changes with the boot, the container, the driver and the gate.
std::string HostKey() {
  const struct stat driver = StatusOf(FindDriver());
  return absl::StrJoin(
      std::make_tuple(NCCL_GATE_VERSION, ReadSystemFile("/proc/sys/kernel/random/boot_id"),
                      geteuid(), ContainerKey(), driver.st_dev, driver.st_ino, driver.st_size,
                      driver.st_mtime, ReadSystemFile("/sys/module/nvidia/version"),
                      absl::StrJoin(ListDirectory("/dev/nvidia-caps-imex-channels"), ",")),
      "\n");
}

// Changes also with what stands between this process and the driver.
std::string ResultsKey(const std::string& host_key) {
  std::string key = host_key;
  const std::string preloaded = Variable("LD_PRELOAD");
  for (const std::string_view library : absl::StrSplit(preloaded, absl::ByAnyChar(": "))) {
    if (!absl::StrContains(library, "libnccl-gate")) absl::StrAppend(&key, library);
  }
  return key;
}

std::string ViewKey(const std::string& results_key, const ProbeView& view) {
  std::string key = absl::StrCat(results_key, "\n", view.visible_devices.value_or("all"), "\n",
                                 Variable("CUDA_DEVICE_ORDER"), "\n", view.scope.Encode(),
                                 StatusOf(view.scope.topology_file).st_mtime);
  for (const std::string& node : GpuDeviceNodes()) {
    // A device cgroup leaves the node in place.
    if (access(("/dev/" + node).c_str(), R_OK) == 0) key += node;
  }
  return key;
}

// Not the home directory: it may be missing, or shared between hosts and slow to lock.
std::vector<std::string> CacheDirectories() {
  std::vector<std::string> directories;
  if (const std::string chosen = Variable("NCCL_GATE_CACHE_DIR"); !chosen.empty()) {
    directories.push_back(chosen);
  }
  for (const std::string& parent :
       std::vector<std::string>{"/tmp", "/var/tmp", Variable("TMPDIR"), "/dev/shm"}) {
    if (!parent.empty()) directories.push_back(absl::StrCat(parent, "/nccl-gate-", geteuid()));
  }
  return directories;
}

// Ranks that differ in this each read their own profiles.
std::string ProfileChoice() {
  return JoinFields({Variable("NCCL_GATE_PROFILE"), Variable("NCCL_GATE_PROFILE_DIR")});
}

std::vector<std::string> ToFields(const SharedFacts& shared) {
  std::vector<std::string> fields = {MachineToText(shared.machine), ProfileChoice()};
  for (const auto& [path, contents, error] : shared.profiles)
    fields.insert(fields.end(), {path, contents, error});
  return fields;
}

std::optional<SharedFacts> FromFields(std::span<const std::string> fields) {
  std::optional<Machine> machine =
      fields.size() % 3 == 2 ? MachineFromText(fields[0]) : std::nullopt;
  if (!machine) return std::nullopt;
  if (fields[1] != ProfileChoice()) return SharedFacts{*std::move(machine), ReadProfiles()};
  SharedFacts shared{*std::move(machine)};
  for (size_t i = 2; i < fields.size(); i += 3)
    shared.profiles.push_back({fields[i], fields[i + 1], fields[i + 2]});
  return shared;
}

// Ranks that probe alone could differ on a timeout or a crash, so only definite refusals count.
void KeepDefiniteOnly(Machine& machine) {
  const auto weaken = [](Outcome& outcome) {
    if (outcome.broken() && !outcome.definite()) {
      outcome = Outcome::Unknown("not shared with the other ranks: " + outcome.Describe());
    }
  };
  for (Gpu& gpu : machine.gpus) {
    for (Feature& feature : gpu.features) weaken(feature.trial);
  }
  for (Link& link : machine.links) weaken(link.p2p.trial);
  weaken(machine.multicast);
}

bool ShowsEveryGpuOf(const ProbeView& outer, const ProbeView& inner) {
  if (!outer.visible_devices || !inner.visible_devices) return !outer.visible_devices;
  const std::set<std::string> shown = absl::StrSplit(*outer.visible_devices, ',');
  const std::set<std::string> wanted = absl::StrSplit(*inner.visible_devices, ',');
  return std::ranges::includes(shown, wanted);
}

// If what was handed down covers `view`, widens that to the launcher's, which all ranks share.
std::optional<SharedFacts> TakeHandedDown(const std::string& host_key, ProbeView& view) {
  const std::vector<std::string> fields = Unseal(host_key, Variable(kInheritedFactsVariable));
  int64_t time = 0;
  if (fields.size() < 3 || !absl::SimpleAtoi(fields[0], &time)) return std::nullopt;
  ProbeView outer{ProbeScope::Decode(fields[1])};
  if (!fields[2].empty()) outer.visible_devices = fields[2].substr(1);
  if (!outer.scope.Covers(view.scope) || !ShowsEveryGpuOf(outer, view)) return std::nullopt;
  const ProbeScope before = outer.scope;
  outer.scope.few_gpus = std::max(outer.scope.few_gpus, view.scope.few_gpus);
  if (outer.visible_devices == view.visible_devices) outer.scope.own_gpus |= view.scope.own_gpus;
  view = std::move(outer);
  std::optional<SharedFacts> shared =
      StartedBy(time) ? FromFields(std::span(fields).subspan(3)) : std::nullopt;
  // The launcher could not know that the job would use a GPU that another is on.
  if (!shared || view.scope.OwnsMoreThan(before, shared->machine)) return std::nullopt;
  shared->view = view;
  return shared;
}

std::string HandDown(const SharedFacts& shared, int64_t time) {
  const auto& [scope, visible] = shared.view;
  const std::vector<std::string> view = {absl::StrCat(time), scope.Encode(),
                                         visible ? "=" + *visible : ""};
  std::vector<std::string> fields = ToFields(shared);
  fields.insert(fields.begin(), view.begin(), view.end());
  const std::string whole = Seal(HostKey(), fields);
  // The ranks then find the rest on the board.
  return whole.size() < kArgumentLimit ? whole : Seal(HostKey(), view);
}

void NameUnusableCacheDirectory(const std::string& used) {
  const std::string chosen = Variable("NCCL_GATE_CACHE_DIR");
  if (chosen.empty() || chosen == used) return;
  const std::string what = "NCCL_GATE_CACHE_DIR=" + chosen;
  Log(absl::StrCat(access((chosen + "/.").c_str(), W_OK) != 0
                       ? std::string(ErrnoError(what).message())
                       : what + " is full, or another user's",
                   used.empty() ? "; probing without a cache" : "; using the default directory"));
}

SharedFacts Obtain(const std::string& host_key, const ProbeView& view, Asker asker) {
  const std::string results_key = ResultsKey(host_key);
  const std::string view_key = ViewKey(results_key, view);
  std::optional<JobBoard> board;
  std::string directory;
  for (const std::string& candidate : CacheDirectories()) {
    board = JobBoard::InDirectory(candidate, view_key);
    if (!board) continue;
    directory = candidate;
    break;
  }
  NameUnusableCacheDirectory(directory);
  if (!board) board = JobBoard::InMemory(view_key);

  std::optional<SharedFacts> own;
  const auto find_out = [&](const std::function<void()>& show_progress) {
    const FactCache cache{asker == Asker::kDoctor ? "" : directory, results_key, view_key};
    std::optional<Machine> machine = cache.Find(
        [&](const Machine& past) { return ReadConditions(view.scope, past, show_progress); });
    if (!machine) {
      machine = ProbeMachine(view, cache.Known(), asker != Asker::kProgram, show_progress);
      cache.Store(*machine);
    }
    ReadHostFacts(*machine);
    own = {*std::move(machine), ReadProfiles(), view};
    return ToFields(*own);
  };
  const auto post = board ? board->Agree(find_out, asker == Asker::kLauncher) : std::nullopt;
  if (std::optional<SharedFacts> agreed = post ? FromFields(*post) : std::nullopt) {
    agreed->view = view;
    agreed->board = std::move(board);
    return *std::move(agreed);
  }
  if (!own) find_out([] {});
  KeepDefiniteOnly(own->machine);
  return *std::move(own);
}

}  // namespace

std::vector<SharedProfile> ReadProfiles() {
  std::vector<std::string> paths = tuner::InstalledProfiles();
  if (const std::string named = tuner::NamedProfile(); !named.empty()) paths = {named};
  std::vector<SharedProfile> profiles;
  for (const std::string& path : paths) {
    const absl::StatusOr<std::string> contents = tuner::ReadProfileBytes(path);
    profiles.push_back({path, contents.value_or(""), std::string(contents.status().message())});
  }
  return profiles;
}

SharedFacts ObtainSharedFacts(const ProbeScope& scope, Asker asker) {
  const std::string host_key = HostKey();
  ProbeView view = OwnView(scope);
  // A launcher under another starts a job of its own.
  if (asker != Asker::kLauncher) {
    if (auto inherited = TakeHandedDown(host_key, view)) return *std::move(inherited);
  }
  return Obtain(host_key, view, asker);
}

SharedFacts ObtainSharedFacts(const ProbeView& view, Asker asker) {
  return Obtain(HostKey(), view, asker);
}

std::string ValueToHandDown(const SharedFacts& shared) { return HandDown(shared, BootTime()); }

std::string ValueToHandDown(const Machine& machine) {
  const ProbeScope everything{.topology_file = TopologyFile(ReadUserSettings(0))};
  return HandDown({machine, ReadProfiles(), OwnView(everything)}, INT64_MAX);
}

}  // namespace nccl_gate
