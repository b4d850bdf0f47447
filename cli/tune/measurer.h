#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/nccl/element_type.h"
#include "core/profile/profile.h"
#include "plugin/tuner/experiment.h"

namespace nccl_gate::tune {

using tuner::Choice;
using tuner::Collective;
using tuner::InitSettings;
using tuner::PairSet;
using tuner::Strategy;

enum class Launch : uint8_t { kGraph, kEager };
inline constexpr std::array kLaunchNames = {"graph", "eager"};

// One way in which a program calls a collective.
struct Usage {
  ElementType type = ElementType::kBfloat16;
  Launch launch = Launch::kGraph;

  bool operator==(const Usage&) const = default;
};

// Calls of one collective, back to back.
struct Batch {
  Collective collective;
  uint64_t bytes;
  Strategy strategy;
  int calls = 1;
  bool check = false;  // Whether to compare every element of the result.
  Usage usage;
  // The checked data is all of one size, which would flatter a code.
  bool times_activations = false;
  // If not zero, the batch is this series of the host all-reduce's long check instead.
  uint32_t checked_series = 0;
};

struct Measurement {
  double microseconds = 0;  // For one call, on the slowest rank.
  bool correct = true;
  // As the tuner saw them in the latest untuned batch.
  PairSet offered = 0;
  PairSet taken = 0;
  // In a series of the long check.
  uint64_t checked_sums = 0;
  uint64_t checked_elements = 0;
};

// Then the ranks are threads.
inline bool ShareAGpu(const std::vector<int>& devices) {
  return std::set(devices.begin(), devices.end()).size() < devices.size();
}

// How a measuring process is started.
struct Setup {
  InitSettings settings;
  int usual_channels = 0;  // As in a profile.
  // For Strategy::kProfile. The gate turns on what it asks for.
  std::optional<tuner::Profile> profile;
};

// What NCCL's log says of a communicator.
struct Transport {
  int channels = 0;  // Zero: not known.
  bool uses_shm = false;
};

// One communicator. After an error it is of no more use.
class Measurer {
 public:
  virtual ~Measurer() = default;
  virtual tuner::Fingerprint fingerprint() const = 0;
  virtual Transport transport() const { return {}; }
  virtual Setup setup() const { return {}; }
  virtual absl::StatusOr<Measurement> Measure(const Batch& batch) = 0;
};

// Each call starts a fresh process.
using StartMeasurer = std::function<absl::StatusOr<std::unique_ptr<Measurer>>()>;
using StartWithSetup = std::function<absl::StatusOr<std::unique_ptr<Measurer>>(const Setup&)>;

using ProgressCallback = std::function<void(double fraction_done, std::string_view step)>;

// For a part of the work. It keeps a reference to `progress`.
inline ProgressCallback Between(double from, double to, const ProgressCallback& progress) {
  return [=, &progress](double fraction, std::string_view step) {
    if (fraction < 1) progress(from + fraction * (to - from), step);
  };
}

// The first message of a measuring process.
struct Greeting {
  tuner::PlainFingerprint fingerprint;
  Transport transport;
  bool has_profiles_settings;
  bool has_host_all_reduce;
};

}  // namespace nccl_gate::tune
