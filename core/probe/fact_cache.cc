#include "core/probe/fact_cache.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <map>

#include "absl/strings/str_cat.h"
#include "core/base/file.h"
#include "core/facts/facts_json.h"
#include "core/probe/private_files.h"

namespace nccl_gate {
namespace {

// -1 if it is not there.
int IndexOf(const Gpu& gpu, const Machine& machine) {
  const auto found = std::ranges::find_if(machine.gpus, [&](const Gpu& other) {
    return other.uuid == gpu.uuid && other.bus_id == gpu.bus_id;
  });
  return found == machine.gpus.end() ? -1 : static_cast<int>(found - machine.gpus.begin());
}

// The link of `machine` between the GPUs that `link` joins in `other`, or the end of its links.
auto FindLink(auto& machine, const Link& link, const Machine& other) {
  const int first = IndexOf(other.gpus[link.first], machine);
  const int second = IndexOf(other.gpus[link.second], machine);
  return std::ranges::find_if(machine.links, [&](const Link& candidate) {
    return std::minmax(candidate.first, candidate.second) == std::minmax(first, second);
  });
}

// What was skipped is decided afresh, since the reason may have gone.
void TakeResult(const Feature& from, Feature& to) {
  if (IsCacheable(from.trial) && from.trial.failure != Failure::kSkipped) to.trial = from.trial;
}

void RememberResults(const Machine& machine, Machine& known) {
  for (const Gpu& gpu : machine.gpus) {
    if (IndexOf(gpu, known) < 0) known.gpus.push_back({.uuid = gpu.uuid, .bus_id = gpu.bus_id});
    Gpu& kept = known.gpus[IndexOf(gpu, known)];
    for (size_t i = 0; i < kGpuFeatureCount; ++i) {
      // Alone, a GPU could not try the import on another one.
      if (i != kHostMemory || machine.gpus.size() > 1)
        TakeResult(gpu.features[i], kept.features[i]);
    }
  }
  for (const Link& link : machine.links) {
    auto kept = FindLink(known, link, machine);
    if (kept == known.links.end()) {
      kept = known.links.insert(kept, {IndexOf(machine.gpus[link.first], known),
                                       IndexOf(machine.gpus[link.second], known)});
    }
    TakeResult(link.p2p, kept->p2p);
  }
}

enum class Validity { kUntilTheMachineChanges, kUnderTheSameConditions, kForOneJob };

Validity ValidityOf(const Machine& machine) {
  if (machine.probed_in_process || !machine.driver.works() || !machine.nvml.works()) {
    return Validity::kForOneJob;
  }
  // Working multicast depends on Fabric Manager, which can stop at any time.
  Validity validity = machine.multicast.works() ? Validity::kUnderTheSameConditions
                                                : Validity::kUntilTheMachineChanges;
  const auto weigh = [&](const Outcome& outcome, bool busy) {
    if (IsCacheable(outcome)) return;
    validity = std::max(validity, busy && !outcome.broken() ? Validity::kUnderTheSameConditions
                                                            : Validity::kForOneJob);
  };
  for (const Gpu& gpu : machine.gpus) {
    for (const Feature& feature : gpu.features) weigh(feature.trial, gpu.busy);
  }
  for (const Link& link : machine.links) {
    weigh(link.p2p.trial, machine.gpus[link.first].busy || machine.gpus[link.second].busy);
  }
  weigh(machine.multicast, std::ranges::any_of(machine.gpus, &Gpu::busy));
  // Broken multicast may only mean that the switch has no free slot now, which NVML cannot show.
  return machine.multicast.broken() ? Validity::kForOneJob : validity;
}

// Each container that shares the directory leaves files that no later one reads.
void RemoveOldest(const std::string& directory) {
  constexpr size_t kMostFiles = 256;
  std::multimap<time_t, std::string, std::greater<>> files;
  for (const std::string& name : ListDirectory(directory)) {
    const std::string path = absl::StrCat(directory, "/", name);
    const std::string ending = name.substr(std::min(name.size(), Digest("").size()));
    struct stat status {};
    if ((ending == ".facts" || ending == ".gpus" || ending == ".jobs") &&
        lstat(path.c_str(), &status) == 0)
      files.emplace(status.st_mtime, path);
  }
  size_t count = 0;
  for (const auto& [time, path] : files) {
    if (++count > kMostFiles) unlink(path.c_str());
  }
}

}  // namespace

bool IsCacheable(const Outcome& outcome) {
  const bool is_repeated_refusal = outcome.broken() && outcome.failure == Failure::kRefused &&
                                   outcome.error != CUDA_ERROR_OUT_OF_MEMORY;
  return outcome.works() || is_repeated_refusal || outcome.failure == Failure::kSkipped ||
         (outcome.broken() && outcome.failure == Failure::kWrongBytes);
}

void RecallResults(const Machine& known, Machine& machine) {
  for (Gpu& gpu : machine.gpus) {
    const int index = IndexOf(gpu, known);
    for (size_t i = 0; index >= 0 && i < kGpuFeatureCount; ++i) {
      TakeResult(known.gpus[index].features[i], gpu.features[i]);
    }
  }
  for (Link& link : machine.links) {
    const auto kept = FindLink(known, link, machine);
    if (kept != known.links.end()) TakeResult(kept->p2p, link.p2p);
  }
}

std::optional<Machine> FactCache::Find(
    const std::function<Machine(const Machine&)>& read_conditions) const {
  std::optional<Machine> machine = Read(view_key, ".facts");
  const Validity validity = machine ? ValidityOf(*machine) : Validity::kForOneJob;
  if (validity == Validity::kForOneJob) return std::nullopt;
  if (validity == Validity::kUntilTheMachineChanges) return machine;
  const Machine now = read_conditions(*machine);
  const bool are_the_same =
      std::ranges::equal(now.gpus, machine->gpus, [](const Gpu& present, const Gpu& past) {
        // On a GPU that has become busy, there is nothing more to try.
        return (!past.busy || (present.busy && present.shared <= past.shared)) &&
               present.exhausted == past.exhausted && present.fabric_state == past.fabric_state;
      });
  return are_the_same ? machine : std::nullopt;
}

Machine FactCache::Known() const { return Read(host_key, ".gpus").value_or(Machine()); }

void FactCache::Store(const Machine& machine) const {
  Write(view_key, ".facts", machine);
  // Two probes that end at once can lose one's results, which costs only a trial.
  Machine known = Known();
  if (!machine.probed_in_process) RememberResults(machine, known);
  Write(host_key, ".gpus", known);
  if (!directory.empty()) RemoveOldest(directory);
}

std::optional<Machine> FactCache::Read(const std::string& key, const char* ending) const {
  if (directory.empty()) return std::nullopt;
  const UniqueFd fd = OpenPrivate(directory + "/" + Digest(key) + ending, O_RDONLY);
  const auto fields = Unseal(key, ReadAll(fd.get(), ending, kFactsSizeLimit).value_or(""));
  return fields.empty() ? std::nullopt : MachineFromText(fields[0]);
}

void FactCache::Write(const std::string& key, const char* ending, const Machine& machine) const {
  if (directory.empty()) return;
  WriteFileAtomically(directory + "/" + Digest(key) + ending, Seal(key, {MachineToText(machine)}),
                      0600)
      .IgnoreError();
}

}  // namespace nccl_gate
