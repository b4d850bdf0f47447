#pragma once

#include <string>
#include <vector>

namespace nccl_gate {

bool IsVirtualEnvironment(const std::string& prefix);

// Where the Python installed under `prefix` imports packages from, in its order. That includes what
// its .pth files name, and the base of a virtual environment made with --system-site-packages.
std::vector<std::string> PackageDirectoriesOf(const std::string& prefix);

}  // namespace nccl_gate
