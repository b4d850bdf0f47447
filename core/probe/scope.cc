#include "core/probe/scope.h"

#include <cstdlib>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace nccl_gate {

uint64_t GpuMask(std::span<const int> gpus) {
  uint64_t mask = 0;
  for (const int gpu : gpus) mask |= gpu >= 0 && gpu < 64 ? uint64_t{1} << gpu : 0;
  return mask;
}

bool ProbeScope::Owns(const Machine& machine, int gpu) const {
  return std::ssize(machine.gpus) <= few_gpus || own_gpus == kEveryGpu ||
         (own_gpus & GpuMask({&gpu, 1})) != 0;
}

bool ProbeScope::OwnsMoreThan(const ProbeScope& other, const Machine& machine) const {
  for (int gpu = 0; gpu < std::ssize(machine.gpus); ++gpu) {
    if (other.Spares(machine, gpu) && !Spares(machine, gpu)) return true;
  }
  return false;
}

bool ProbeScope::Covers(const ProbeScope& other) const {
  return farthest_p2p >= other.farthest_p2p && (multicast || !other.multicast) &&
         (left_out & ~other.left_out).none() && (unused_gpus & ~other.unused_gpus) == 0 &&
         topology_file == other.topology_file;
}

std::string ProbeScope::Encode() const {
  return absl::StrCat(farthest_p2p ? static_cast<int>(*farthest_p2p) : -1, " ", multicast, " ",
                      left_out.to_string(), " ", unused_gpus, " ", own_gpus, " ", few_gpus, " ",
                      topology_file);
}

ProbeScope ProbeScope::Decode(std::string_view text) {
  // The path comes last, because it may hold spaces.
  std::vector<std::string> words = absl::StrSplit(text, absl::MaxSplits(' ', 6));
  words.resize(7);
  ProbeScope scope{.farthest_p2p = std::nullopt,
                   .multicast = words[1] != "0",
                   .left_out = std::strtoull(words[2].c_str(), nullptr, 2),
                   .unused_gpus = std::strtoull(words[3].c_str(), nullptr, 10),
                   .topology_file = words[6],
                   .own_gpus = std::strtoull(words[4].c_str(), nullptr, 10),
                   .few_gpus = std::atoi(words[5].c_str())};
  if (int farthest = 0; absl::SimpleAtoi(words[0], &farthest) && farthest >= 0)
    scope.farthest_p2p = static_cast<Path>(farthest);
  return scope;
}

}  // namespace nccl_gate
