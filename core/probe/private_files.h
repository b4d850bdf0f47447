// The files that the gate keeps for one user, often in a directory that all can write to.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/base/unique_fd.h"

namespace nccl_gate {

// Creates the directory if need be. False if it is another user's.
bool PrepareDirectory(const std::string& path);

// Refuses what another user could have written, and says so once.
UniqueFd OpenPrivate(const std::string& path, int flags);

// One line that holds the fields, and is valid only whole and under this key.
std::string Seal(const std::string& key, const std::vector<std::string>& fields);
// Empty if it is not.
std::vector<std::string> Unseal(const std::string& key, std::string_view sealed);

}  // namespace nccl_gate
