// The conditions under which a profile was measured, and which a job must match to follow it.
#pragma once

#include <optional>
#include <string>
#include <vector>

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
  // The ranks' GPUs and the links between them, where other visible GPUs would not serve alike.
  std::string devices;

  bool operator==(const Fingerprint&) const = default;
};

// The variables that make up `links`.
inline constexpr const char* kLinkVariables[] = {"NCCL_BUFFSIZE", "NCCL_NET", "NCCL_P2P_DISABLE",
                                                 "NCCL_P2P_LEVEL", "NCCL_SHM_DISABLE"};
// Programs set these by themselves, as SGLang does, and they hardly bear on speed. So they count
// only where the gate's plan has them on one side.
inline constexpr const char* kAllocationVariables[] = {
    "NCCL_CUMEM_ENABLE", "NCCL_CUMEM_HOST_ENABLE", "NCCL_NVLS_ENABLE", "NCCL_MNNVL_ENABLE"};

// Adds NAME=VALUE to such a list, unless the value leaves NCCL at its default.
void AppendVariable(std::string& list, std::string_view name, std::string_view value);

// Each gives a phrase for each difference. NCCL itself makes all ranks agree on what the first
// compares. The second goes by the settings in effect, whether the user or the gate has made them.
using Differences = std::vector<std::string>;
Differences SharedDifferences(const Fingerprint& measured, const Fingerprint& here);
Differences LocalDifferences(Fingerprint measured, const Fingerprint& here);
// A clause, or empty if there are none.
std::string Describe(const Differences& differences);

}  // namespace nccl_gate::tuner
