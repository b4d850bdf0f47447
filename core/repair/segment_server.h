// Stands in for the names of shared-memory segments that have no file. The creator hands out the
// descriptor over an abstract Unix socket named after the path. That works across PID namespaces
// and for non-dumpable processes, unlike /proc/PID/fd, and vanishes with the creator.
// Both ends talk only to processes of their own user.
#pragma once

#include <string>

#include "core/base/unique_fd.h"

namespace nccl_gate {

// Offers a copy of `fd` under `path` until that is withdrawn. False if the name is taken.
bool PublishSegment(const std::string& path, int fd);

// From any process. Both fail when no one offers `path`.
UniqueFd FetchSegment(const std::string& path);
bool WithdrawSegment(const std::string& path);

}  // namespace nccl_gate
