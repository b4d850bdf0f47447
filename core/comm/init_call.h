#pragma once

#include "core/nccl/abi.h"

namespace nccl_gate {

class CollectivesLibrary;

// A call that makes a communicator, as the program made it. NCCL has not checked it yet.
struct InitCall {
  enum Kind { kFromId, kAllDevices, kSplit, kShrink, kGrow };

  Kind kind;
  ncclComm_t* comms;
  const ncclConfig_t* config = nullptr;
  int ranks = 0;
  int rank = -1;
  const ncclUniqueId* ids = nullptr;
  int id_count = 0;
  ncclComm_t parent = nullptr;
  int colour = 0;
  const int* list = nullptr;  // The devices, or the ranks that a shrink excludes.
  int list_size = 0;
  CollectivesLibrary* library = nullptr;  // The one that the call came through, if any.
};

// What the roll call has shown of the ranks' tuning profiles.
enum class ProfileProof : int { kNone, kSame, kDifferent };

}  // namespace nccl_gate
