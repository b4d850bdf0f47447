#pragma once

#include <bitset>
#include <optional>
#include <string>
#include <string_view>

#include "core/facts/facts.h"

namespace nccl_gate {

// What a job may use. The probe leaves the rest alone: whoever has turned off a feature that hangs
// should not wait for its trial at every start.
struct ProbeScope {
  std::optional<Path> farthest_p2p = Path::kSys;  // Absent: no P2P at all.
  bool multicast = true;
  std::bitset<kGpuFeatureCount> left_out;
  uint64_t unused_gpus = 0;   // One bit for each visible GPU that is to get no context.
  std::string topology_file;  // From which NCCL takes the paths between GPUs.
  bool is_certain = false;    // The job will use the other GPUs, whoever else is on them.

  // An unknown path may be the nearest of all.
  bool Reaches(Path path) const {
    return farthest_p2p && (path <= *farthest_p2p || path == Path::kUnknown);
  }
  bool Uses(int gpu) const { return gpu >= 64 || (unused_gpus >> gpu & 1) == 0; }
  bool Spares(const Gpu& gpu) const { return gpu.busy && !(gpu.shared && is_certain); }
  // Whether a probe in this scope tries all that one in the other does.
  bool Covers(const ProbeScope& other) const;

  // For the helper's command line and the cache's key.
  std::string Encode() const;
  static ProbeScope Decode(std::string_view text);
};

}  // namespace nccl_gate
