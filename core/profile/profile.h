#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "core/profile/fingerprint.h"
#include "core/profile/host_range.h"
#include "core/profile/init_settings.h"
#include "core/profile/rule.h"

namespace nccl_gate::tuner {

struct Profile {
  std::optional<Fingerprint> measured_under;  // CSV rules have none.
  std::vector<Rule> rules;                    // The first that matches and is usable wins.
  InitSettings settings;                      // The rules were measured on top of these.
  // With more channels in the settings: NCCL's own count, to which calls without a rule are kept.
  int usual_channels = 0;
  uint64_t memory_bytes = 0;  // What the settings add to one rank's buffers in one communicator.
  std::vector<HostRange> host_all_reduce;
  int host_numa_node = kAny;  // Where its memory was fastest.

  // Rules alone only choose among what NCCL offers.
  bool TurnsAnythingOn() const { return !settings.empty() || !host_all_reduce.empty(); }
  bool operator==(const Profile&) const = default;
};

inline constexpr size_t kMaxProfileBytes = size_t{4} << 20;

// Whether this value of NCCL_TUNER_PLUGIN stands for the gate's own tuner.
inline bool NamesGateTuner(std::string_view name) {
  return name == "gate" || name.ends_with("libnccl-tuner-gate.so");
}

// JSON or CSV, told apart by content; UTF-8 or UTF-16.
absl::StatusOr<Profile> ParseProfile(std::string_view contents);

// A file that another user could have written may be shown, but not followed.
enum class Purpose { kFollow, kShow };

// Errors name the file.
absl::StatusOr<std::string> ReadProfileBytes(const std::string& path,
                                             Purpose purpose = Purpose::kFollow);
absl::StatusOr<Profile> ParseProfileFile(const std::string& path, std::string_view contents);
absl::StatusOr<Profile> ReadProfile(const std::string& path, Purpose purpose = Purpose::kFollow);

}  // namespace nccl_gate::tuner
