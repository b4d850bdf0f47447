// The gate's own environment variables. docs/settings.md describes them.
#pragma once

#include <array>
#include <chrono>
#include <optional>
#include <string>
#include <string_view>

namespace nccl_gate {

inline constexpr const char* kModeVariable = "NCCL_GATE_MODE";
inline constexpr const char* kLibraryVariable = "NCCL_GATE_LIBRARY";
inline constexpr const char* kReportVariable = "NCCL_GATE_REPORT";
inline constexpr const char* kCacheDirVariable = "NCCL_GATE_CACHE_DIR";
inline constexpr const char* kProfileVariable = "NCCL_GATE_PROFILE";
inline constexpr const char* kDeadlineVariable = "NCCL_GATE_DEADLINE";
// From `nccl-gate run` to the ranks it starts. Not NCCL_*: launchers copy those to other hosts.
inline constexpr const char* kInheritedFactsVariable = "_NCCL_GATE_FACTS";

enum class Mode { kFix, kReport, kStrict, kOff };
inline constexpr std::array kModeNames = {"fix", "report", "strict", "off"};

// Empty when unset.
std::string Variable(const char* name);

// For a bad value, these log one line a process and return the default.
Mode ModeFromEnvironment();
// What one feature that hangs may cost.
std::chrono::milliseconds ProbeDeadline();

}  // namespace nccl_gate
