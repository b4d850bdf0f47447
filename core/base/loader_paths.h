// Where the dynamic loader would find a library, without loading one.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace nccl_gate {

// The directories in which a dlopen by the code at `address` looks, in order. They include that
// code's own run path. Null stands for the program.
std::vector<std::string> LoaderSearchPath(const void* address);

// The paths in the loader's cache that have this file name.
std::vector<std::string> PathsInLoaderCache(std::string_view file_name);

}  // namespace nccl_gate
