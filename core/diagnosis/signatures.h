#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "core/report/cause.h"

namespace nccl_gate {

// What NCCL was doing when it warned. "Cuda failure 'operation not supported'" has one cause at
// the line that creates a pool, and another at the line that pins a segment.
enum class Site {
  kAnywhere,
  kPools,
  kDeviceCuMem,
  kHostCuMem,
  kPinning,
  kLegacyIpc,
  kPeerAccess,
  kMulticastCall,
  kNvls,  // The rest of the NVLS transport.
  kKernelSetup,
};

enum class Certainty {
  kCertain,
  kLikely,  // Other things can leave the same words, or this may follow from another failure.
};

struct Signature {
  Cause cause;
  Certainty certainty;
  Site site;
  // Each is a list of phrases, separated by '|'. The text has one of `key`, has one of `detail`
  // if that is given, and has none of `unless`. The phrases of `key` have at least eight bytes.
  std::string_view key;
  std::string_view detail = {};
  std::string_view unless = {};
  int before_version = 0;  // The NCCL release that ended the problem.

  bool MatchesText(std::string_view text) const;
};

// The more specific come first.
std::span<const Signature> Signatures();

// The cause that one NCCL warning shows by itself, if any. `warning` is the text that
// ncclGetLastError returns, which has no file and line.
std::optional<Cause> CauseOfWarning(std::string_view warning);

}  // namespace nccl_gate
