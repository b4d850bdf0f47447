#pragma once

#include <optional>
#include <string_view>

namespace nccl_gate {

// Applies a list in the syntax of NCCL_SOCKET_IFNAME and NCCL_IB_HCA: prefixes separated by commas,
// each with an optional ":PORT". A leading "^" excludes, and a leading "=" asks for whole names.
bool FilterAdmits(std::string_view filter, std::string_view name,
                  std::optional<int> port = std::nullopt);

}  // namespace nccl_gate
