#pragma once

#include <array>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "core/causes/cause.h"

namespace nccl_gate {

enum class Verdict { kHealthy, kRepaired, kUnworkable };
inline constexpr std::array kVerdictNames = {"healthy", "repaired", "unworkable"};

enum class Repair { kMemoryPools, kSharedMemory, kMemlock, kThreadStack };
inline constexpr std::array kRepairNames = {"memory-pools", "shared-memory", "memlock",
                                            "thread-stack"};

inline constexpr size_t kRepairedThreadStack = size_t{16} << 20;

// What the gate can do about a finding, most serious first.
enum class Handling {
  kRefuse,    // Nothing helps: the verdict is `unworkable`.
  kOverride,  // Repaired against the user's explicit setting.
  kRepair,
  kWarn,             // Inferred, or not the gate's to change: the job may well run.
  kWarnAcrossHosts,  // Harmless to a job that stays on this host.
};

// "fatal", "repaired" or "warning".
const char* SeverityOf(Handling handling);

// Something that the job may rely on, and that no trial could verify.
struct Unchecked {
  std::string what;
  std::string reason;

  bool operator==(const Unchecked&) const = default;
};

struct PlannedFinding {
  Finding finding;
  Handling handling;
};

struct Plan {
  std::vector<PlannedFinding> findings;  // The most likely cause of a failure first.
  std::map<std::string, std::string> settings;
  std::set<Repair> repairs;
  std::vector<Unchecked> unchecked;
  std::set<Cause> skipped;  // Those that NCCL_GATE_SKIP names. Add leaves them out.

  void Add(Handling handling, Finding finding);
  // To these, and the skipped causes.
  void SetUnchecked(std::vector<Unchecked> untried);
  Verdict verdict() const;
  bool is_verified() const { return unchecked.empty(); }
  // Strict mode fails the init for anything but a plain repair.
  bool StrictRefuses(bool spans_hosts = false) const;
  // Whether a check of the machine passes. `must_be_verified` also fails what is unchecked.
  bool PassesCheck(bool is_strict, bool must_be_verified, bool spans_hosts) const;
};

}  // namespace nccl_gate
