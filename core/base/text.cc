#include "core/base/text.h"

#include <iconv.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <iterator>
#include <system_error>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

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

std::string DecodeSavedText(std::string bytes) {
  // The first character is a mark or ASCII. These encodings are built into glibc, unlike UTF-16.
  const bool is_big_endian = bytes.starts_with("\xfe\xff") || bytes.starts_with('\0');
  if (is_big_endian || bytes.starts_with("\xff\xfe") || bytes.find('\0') == 1) {
    iconv_t converter = iconv_open("UTF-8//IGNORE", is_big_endian ? "UNICODEBIG" : "UNICODELITTLE");
    std::string text(2 * bytes.size(), '\0');
    char* from = bytes.data();
    char* to = text.data();
    size_t unread = bytes.size();
    size_t room = text.size();
    iconv(converter, &from, &unread, &to, &room);
    iconv_close(converter);
    bytes.assign(text.data(), to);
  }
  return std::string(absl::StripPrefix(bytes, "\xef\xbb\xbf"));
}

std::string Sanitise(std::string_view text) {
  std::string line;
  unsigned char previous = 0;
  for (const unsigned char byte : text) {
    // U+0080 to U+009F are controls too, in UTF-8 or as bare bytes.
    const bool is_c1 = byte >= 0x80 && byte < 0xa0 && (previous == 0xc2 || previous < 0x80);
    if (is_c1 && previous == 0xc2) line.pop_back();
    previous = is_c1 || absl::ascii_iscntrl(byte) ? ' ' : byte;
    line.push_back(static_cast<char>(previous));
  }
  return line;
}

std::string JoinFields(const std::vector<std::string>& fields) {
  return absl::StrJoin(fields, "\t", [](std::string* line, const std::string& field) {
    line->append(absl::CEscape(field));
  });
}

std::vector<std::string> SplitFields(std::string_view line) {
  std::vector<std::string> fields;
  for (const std::string_view field : absl::StrSplit(line, '\t')) {
    if (!absl::CUnescape(field, &fields.emplace_back())) return {};
  }
  return fields;
}

std::string Digest(std::string_view text) {
  uint64_t hash = 0xcbf29ce484222325;
  for (const unsigned char byte : text) hash = (hash ^ byte) * 0x100000001b3;
  return absl::StrFormat("%016x", hash);
}

std::string RandomHex(size_t bytes) {
  std::string random(bytes, '\0');
  if (getentropy(random.data(), bytes) != 0)
    throw std::system_error(errno, std::generic_category(), "getentropy");
  return absl::BytesToHexString(random);
}

std::string Quote(std::string_view input) {
  constexpr size_t kShown = 40;
  return absl::StrCat("\"", absl::CHexEscape(input.substr(0, kShown)),
                      input.size() > kShown ? "...\"" : "\"");
}

std::string FormatBandwidth(double gigabytes_per_second) {
  const double decimals =
      gigabytes_per_second > 0 ? 2 - std::floor(std::log10(gigabytes_per_second)) : 0;
  return absl::StrFormat("%.*f GB/s", static_cast<int>(std::max(decimals, 0.0)),
                         gigabytes_per_second);
}

}  // namespace nccl_gate
