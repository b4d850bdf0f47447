#pragma once

#include <string>

namespace nccl_gate::cli {

// "0.0000512 GB/s", "24.0 GB/s", "1250 GB/s": three digits or more, and no exponent.
std::string FormatBandwidth(double gigabytes_per_second);

}  // namespace nccl_gate::cli
