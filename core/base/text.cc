#include "core/base/text.h"

#include <iterator>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"

namespace nccl_gate {
namespace {

std::string NarrowUtf16(std::string_view bytes, bool little_endian) {
  std::string text;
  for (size_t i = 0; i + 1 < bytes.size(); i += 2) {
    const char low = bytes[little_endian ? i : i + 1];
    const char high = bytes[little_endian ? i + 1 : i];
    text.push_back(high == 0 && absl::ascii_isascii(low) ? low : '?');
  }
  return text;
}

}  // namespace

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

std::string DecodeSavedText(std::string_view bytes) {
  if (absl::ConsumePrefix(&bytes, "\xff\xfe")) return NarrowUtf16(bytes, true);
  if (absl::ConsumePrefix(&bytes, "\xfe\xff")) return NarrowUtf16(bytes, false);
  if (bytes.size() >= 2 && (bytes[0] == 0) != (bytes[1] == 0)) {
    return NarrowUtf16(bytes, bytes[1] == 0);
  }
  return std::string(absl::StripPrefix(bytes, "\xef\xbb\xbf"));
}

std::string Quote(std::string_view input) {
  constexpr size_t kShown = 40;
  return absl::StrCat("\"", absl::CHexEscape(input.substr(0, kShown)),
                      input.size() > kShown ? "...\"" : "\"");
}

}  // namespace nccl_gate
