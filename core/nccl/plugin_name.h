// What the value of an NCCL_*_PLUGIN variable stands for.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace nccl_gate {

// dlopen, after trying a bare file name in each of `directories`. Null if it does not load.
void* OpenLibrary(const std::string& name, const std::vector<std::string>& directories, int flags);

// NCCL tries a plugin's name as given, and then as the suffix of a file name: libnccl-KIND-NAME.so.
void* OpenPlugin(std::string_view kind, const std::string& name,
                 const std::vector<std::string>& directories, int flags);

bool NamesGateNetPlugin(std::string_view name);

}  // namespace nccl_gate
