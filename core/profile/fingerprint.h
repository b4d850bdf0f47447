// What a profile is tied to.
#pragma once

#include <optional>
#include <string>

namespace nccl_gate::tuner {

// What a profile that turns anything on has to match as well.
struct HostFingerprint {
  std::string driver;     // "580.65.06".
  std::string topology;   // How the visible GPUs are linked.
  std::string transport;  // The net plugin; empty for NCCL's own.
  std::string variables;  // The user's other settings that bear on speed.

  // As one line, which can cross to another library or process.
  std::string Encode() const;
  static std::optional<HostFingerprint> Decode(std::string_view line);
  bool operator==(const HostFingerprint&) const = default;
};

struct Fingerprint {
  std::string nccl;  // "2.30.7".
  int ranks = 0;
  int nodes = 0;
  std::string gpus;
  std::string plan;   // The gate's settings and repairs.
  std::string links;  // The user's settings that decide which links NCCL uses.
  std::optional<HostFingerprint> host;

  bool operator==(const Fingerprint&) const = default;
};

// The variables that make up `links`.
inline constexpr const char* kLinkVariables[] = {"NCCL_BUFFSIZE", "NCCL_NET", "NCCL_P2P_DISABLE",
                                                 "NCCL_P2P_LEVEL", "NCCL_SHM_DISABLE"};
// Adds NAME=VALUE to such a list, unless the value leaves NCCL at its default.
void AppendVariable(std::string& list, std::string_view name, std::string_view value);

// Each is a clause that names what differs, or empty. NCCL itself makes all ranks agree on what the
// first compares.
std::string SharedDifferences(const Fingerprint& measured, const Fingerprint& here);
std::string LocalDifferences(Fingerprint measured, const Fingerprint& here);

}  // namespace nccl_gate::tuner
