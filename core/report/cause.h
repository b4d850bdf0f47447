#pragma once

#include <span>
#include <string>
#include <string_view>

namespace nccl_gate {

enum class Cause {
  kNoMemoryPools,
  kVmmBroken,
  kCumemHostBroken,
  kShmTooSmall,
  kShmUnpinnable,
  kP2pBroken,
  kIpcBroken,
  kMulticastBroken,
  kFabricUnavailable,
  kLibraryUnfit,
  kDriverTooOld,
  kNoDriver,
  kNvmlBroken,
  kPeerGpuHidden,
  kDuplicateGpu,
  kMemlockLow,
  kStackUnlimited,
  kBadInterface,
  kVllmSymmMemGraph,
  kSelfTestFailed,
};

struct CatalogueEntry {
  Cause cause;
  std::string_view id;  // Part of the interface: never renamed.
  std::string_view summary;
  std::string_view remedy;  // For someone whose job has failed.
};

std::span<const CatalogueEntry> Catalogue();
const CatalogueEntry& Lookup(Cause cause);

struct Finding {
  Cause cause;
  std::string evidence;
  std::string action;  // What the gate does about it and what that costs, or what the user can do.

  // "ID: EVIDENCE; ACTION".
  std::string Line() const;
  bool operator==(const Finding&) const = default;
};

}  // namespace nccl_gate
