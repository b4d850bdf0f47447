#pragma once

#include <bitset>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "core/facts/facts.h"

namespace nccl_gate {

inline constexpr uint64_t kEveryGpu = ~uint64_t{0};

// One bit for each of these numbers that is below 64.
uint64_t GpuMask(std::span<const int> gpus);

// What a job may use. The probe leaves the rest alone: whoever has turned off a feature that hangs
// should not wait for its trial at every start.
struct ProbeScope {
  std::optional<Path> farthest_p2p = Path::kSys;  // Absent: no P2P at all.
  bool multicast = true;
  std::bitset<kGpuFeatureCount> left_out;
  uint64_t unused_gpus = 0;   // One bit for each visible GPU that is to get no context.
  std::string topology_file;  // From which NCCL takes the paths between GPUs.
  uint64_t own_gpus = 0;      // The job is going to use these, whoever else is on them.
  // A job that sees at most this many GPUs uses them all. Zero: a command asks, and there is no
  // job.
  int few_gpus = 0;

  // An unknown path may be the nearest of all.
  bool Reaches(Path path) const {
    return farthest_p2p && (path <= *farthest_p2p || path == Path::kUnknown);
  }
  bool Uses(int gpu) const { return gpu >= 64 || (unused_gpus >> gpu & 1) == 0; }
  bool Owns(const Machine& machine, int gpu) const;
  // Other people's GPUs, exclusive ones and nearly full ones get no context.
  bool Spares(const Machine& machine, int gpu) const {
    return machine.gpus[gpu].busy && !(machine.gpus[gpu].shared && Owns(machine, gpu));
  }
  // Whether it would try a GPU that the other has spared.
  bool OwnsMoreThan(const ProbeScope& other, const Machine& machine) const;
  // Whether a probe of idle GPUs in this scope tries all that one in the other does.
  bool Covers(const ProbeScope& other) const;

  // For the helper's command line and the cache's key.
  std::string Encode() const;
  static ProbeScope Decode(std::string_view text);
};

}  // namespace nccl_gate
