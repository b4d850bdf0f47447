#include "core/base/text.h"

#include <iterator>

#include "absl/strings/str_format.h"

namespace nccl_gate {

std::string FormatBytes(uint64_t bytes) {
  static constexpr const char* kUnits[] = {"B", "KiB", "MiB", "GiB", "TiB"};
  auto value = static_cast<double>(bytes);
  size_t unit = 0;
  for (; value >= 1024 && unit + 1 < std::size(kUnits); ++unit) value /= 1024;
  return absl::StrFormat("%.*g %s", value >= 999.5 ? 4 : 3, value, kUnits[unit]);
}

std::string FormatNcclVersion(int code) {
  // Before 2.9 the major version counted in thousands.
  const int major_unit = code < 10000 ? 1000 : 10000;
  return absl::StrFormat("%d.%d.%d", code / major_unit, code % major_unit / 100, code % 100);
}

std::string FormatCudaVersion(int code) {
  return absl::StrFormat("%d.%d", code / 1000, code % 1000 / 10);
}

}  // namespace nccl_gate
