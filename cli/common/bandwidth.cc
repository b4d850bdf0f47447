#include "cli/common/bandwidth.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_format.h"

namespace nccl_gate::cli {

std::string FormatBandwidth(double gigabytes_per_second) {
  const double decimals =
      gigabytes_per_second > 0 ? 2 - std::floor(std::log10(gigabytes_per_second)) : 0;
  return absl::StrFormat("%.*f GB/s", static_cast<int>(std::max(decimals, 0.0)),
                         gigabytes_per_second);
}

}  // namespace nccl_gate::cli
