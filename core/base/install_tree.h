#pragma once

#include <string>
#include <string_view>

namespace nccl_gate {

// A file of the tree that this code was loaded from, such as "lib/libnccl-gate.so".
std::string InstalledPath(std::string_view relative);

}  // namespace nccl_gate
