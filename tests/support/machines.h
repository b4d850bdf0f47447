#pragma once

#include "core/base/text.h"
#include "core/facts/facts.h"

namespace nccl_gate::test {

inline Outcome Refused(const char* call, int error = 801) {
  return {State::kBroken, Failure::kRefused, call, error};
}

// GPUs 0-1, 2-3, ... share a PCIe switch.
inline Facts HealthyFacts(int gpus) {
  Facts facts{.machine = {.driver = Outcome::Works(),
                          .driver_cuda_version = 13000,
                          .nvml = Outcome::Works(),
                          .host_gpus = gpus,
                          .shm = {.size = 64 * kGiB, .available = 64 * kGiB}},
              .library = Library{.version = 22705}};
  for (int index = 0; index < gpus; ++index) {
    facts.machine.gpus.push_back({.name = "GPU", .architecture = 90});
    facts.machine.gpus.back().features.fill({true, Outcome::Works()});
    for (int peer = 0; peer < index; ++peer) {
      facts.machine.links.push_back(
          {peer, index, peer / 2 == index / 2 ? Path::kPix : Path::kSys, {true, Outcome::Works()}});
    }
  }
  return facts;
}

}  // namespace nccl_gate::test
