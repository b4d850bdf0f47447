// How `nccl-gate tune` steers the tuner in its measuring process, so that one communicator serves
// for all choices and they can be interleaved. Private to one release, and plain data, because
// each side has its own C++ runtime.
#pragma once

#include <atomic>
#include <cstdint>

#include "core/profile/rule.h"

namespace nccl_gate::tuner {

// What decides a call.
struct Strategy {
  enum Kind : uint8_t {
    kUntuned,  // NCCL, or the vendor's tuner.
    kFixed,    // `choice`, where the tuner would accept it from a rule.
    kProfile,  // The profile, as in any job.
  };
  Kind kind = kUntuned;
  Choice choice;

  bool operator==(const Strategy&) const = default;
};

// A Fingerprint as plain data, which can cross to another library or process.
struct PlainFingerprint {
  char nccl[32];
  int ranks;
  int nodes;
  char gpus[1024];
  char plan[2048];
  char links[1024];
  char host[2048];
};

struct Experiment {
  Strategy strategy;       // Changed only while no rank is inside NCCL.
  int usual_channels = 0;  // As in a profile, for untuned calls.

  // Set by the tuner as a communicator starts, unless the gate's mode forbids it to act.
  bool attached = false;
  bool has_profiles_settings = false;
  PlainFingerprint fingerprint = {};

  // Set by the tuner at each untuned call.
  std::atomic<PairSet> offered = 0;
  std::atomic<PairSet> taken = 0;  // One bit, or none where the tuner cannot know.
};

// Puts the communicators created from now on under `experiment`.
using BeginExperiment = void(Experiment* experiment);
inline constexpr const char* kBeginExperimentSymbol = "ncclGateTunerBeginExperiment";

}  // namespace nccl_gate::tuner
