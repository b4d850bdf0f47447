#pragma once

#include <string>
#include <vector>

namespace nccl_gate::test {

std::string FatBinary(const std::vector<int>& machine_code, const std::vector<int>& ptx = {},
                      size_t bytes_per_target = 8);

// An ELF file with the three sections that describe an NCCL.
std::string LibraryImage(const std::string& constants, const std::string& linked_code = "",
                         const std::string& relocatable_code = "");

}  // namespace nccl_gate::test
