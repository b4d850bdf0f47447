// Gives a tuning profile to one communicator. Ranks that differ in it hang, so all of them vote.
#pragma once

#include "core/comm/communicator.h"

namespace nccl_gate {

// Before NCCL's init, for the ranks that one call or group makes.
void AgreeOnProfiles(const Communicators& records);

// After it, for those of them that are made from another communicator.
void FindProfilesOfChildren(const Communicators& records);

}  // namespace nccl_gate
