#pragma once

#include "core/policy/plan.h"
#include "core/policy/user_settings.h"
#include "core/probe/facts.h"

namespace nccl_gate {

// Decides what to change. Pure: ranks with the same facts and settings get the same plan.
// With no library in the facts, it plans for an NCCL that has no fallback of its own.
Plan MakePlan(const Facts& facts, const UserSettings& user);

}  // namespace nccl_gate
