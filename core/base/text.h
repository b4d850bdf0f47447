#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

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

// A file's text as UTF-8 with no byte-order mark, also from the UTF-16 that Windows saves.
std::string DecodeSavedText(std::string bytes);

// One line on which a terminal cannot act: each control character becomes a space.
std::string Sanitise(std::string_view text);

// Any strings as one line, with no line end, and back.
std::string JoinFields(const std::vector<std::string>& fields);
std::vector<std::string> SplitFields(std::string_view line);

// FNV-1a, in hexadecimal. Unlike absl::Hash, it is the same in every process.
std::string Digest(std::string_view text);

// That many bytes from the kernel's generator, in hexadecimal.
std::string RandomHex(size_t bytes);

// A piece of the user's input for an error message: short, printable and in quotes.
std::string Quote(std::string_view input);

// "0.0000512 GB/s", "24.0 GB/s", "1250 GB/s": three digits or more, and no exponent.
std::string FormatBandwidth(double gigabytes_per_second);

}  // namespace nccl_gate
