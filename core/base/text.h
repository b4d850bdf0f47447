#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace nccl_gate {

inline constexpr uint64_t kKiB = 1024;
inline constexpr uint64_t kMiB = 1024 * kKiB;
inline constexpr uint64_t kGiB = 1024 * kMiB;

// "64 MiB", "1.5 GiB".
std::string FormatBytes(uint64_t bytes);

// 22705 is "2.27.5".
std::string FormatNcclVersion(int code);

// 12080 is "12.8".
std::string FormatCudaVersion(int code);

// A file's text without its byte-order mark, also from the UTF-16 that Windows shells and editors
// save. Of UTF-16 it keeps what is ASCII, and gives "?" for the rest.
std::string DecodeSavedText(std::string_view bytes);

// A piece of the user's input for an error message: short, printable and in quotes.
std::string Quote(std::string_view input);

}  // namespace nccl_gate
