// Hands a descriptor to other processes of this user and network namespace, under a name. Unlike
// /proc/PID/fd, that works across PID namespaces and for a process that is not dumpable.
#pragma once

#include <string>

#include "core/base/unique_fd.h"

namespace nccl_gate {

// Offers a copy of `fd` until it is withdrawn or this process ends. False if the name is taken.
bool OfferDescriptor(const std::string& name, int fd);

// From any process. Both fail when nobody offers the name.
UniqueFd FetchDescriptor(const std::string& name);
bool WithdrawDescriptor(const std::string& name);

}  // namespace nccl_gate
