#include "core/profile/byte_size.h"

#include <algorithm>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "core/base/text.h"
#include "core/profile/rule.h"

namespace nccl_gate::tuner {
namespace {

bool AllDigits(std::string_view text) {
  return !text.empty() && std::ranges::all_of(text, absl::ascii_isdigit);
}

// Removes the unit, and returns its power of two.
int ConsumeUnit(std::string_view& text) {
  if (!absl::ConsumeSuffix(&text, "ib")) absl::ConsumeSuffix(&text, "b");
  const size_t position = text.empty() ? text.npos : std::string_view("kmgt").find(text.back());
  if (position != text.npos) text.remove_suffix(1);
  text = absl::StripTrailingAsciiWhitespace(text);
  return position == text.npos ? 0 : 10 * static_cast<int>(position + 1);
}

// A spreadsheet's ".0" or ",00". Three zeros could be a group of thousands.
void ConsumeZeroFraction(std::string_view& text) {
  for (const std::string_view fraction : {".0", ".00", ",0", ",00"}) {
    if (absl::ConsumeSuffix(&text, fraction)) return;
  }
}

// The digits without separators of thousands; the text itself where it has none or they are in
// doubt. A single point is a decimal point to most people.
std::string Ungroup(std::string_view text) {
  for (const char separator : {',', '.', ' ', '\'', '_'}) {
    const std::vector<std::string_view> groups = absl::StrSplit(text, separator);
    const auto is_triple = [](std::string_view group) { return group.size() == 3; };
    if (groups.size() >= (separator == '.' ? 3U : 2U) && AllDigits(groups[0]) &&
        groups[0].size() <= 3 && std::all_of(groups.begin() + 1, groups.end(), is_triple)) {
      return absl::StrReplaceAll(text, {{std::string_view(&separator, 1), ""}});
    }
  }
  return std::string(text);
}

// "6.5536e+04" is 65536. With fewer digits than the exponent calls for, it has been rounded, and
// stays as it is.
std::string ExpandExponent(std::string_view text) {
  const std::pair<std::string_view, std::string_view> parts =
      absl::StrSplit(text, absl::MaxSplits('e', 1));
  const std::pair<std::string_view, std::string_view> mantissa =
      absl::StrSplit(parts.first, absl::MaxSplits('.', 1));
  size_t exponent = 0;
  if (!absl::SimpleAtoi(parts.second, &exponent) || exponent > mantissa.second.size() ||
      mantissa.second.find_first_not_of('0', exponent) != std::string_view::npos) {
    return std::string(text);
  }
  return absl::StrCat(mantissa.first, mantissa.second.substr(0, exponent));
}

}  // namespace

absl::StatusOr<uint64_t> ParseByteSize(std::string_view text) {
  const std::string lower = absl::AsciiStrToLower(absl::StripAsciiWhitespace(text));
  uint64_t value = 0;
  if (lower.starts_with("0x") && absl::SimpleHexAtoi(lower, &value)) return value;

  std::string_view number = lower;
  const int shift = ConsumeUnit(number);
  ConsumeZeroFraction(number);
  // "1,500 M" is one and a half to some.
  const std::string digits = shift == 0 ? ExpandExponent(Ungroup(number)) : std::string(number);
  if (!AllDigits(digits)) {
    return absl::InvalidArgumentError(
        absl::StrCat(Quote(text), " is not a whole number (write all its digits, as in 65536)"));
  }
  if (!absl::SimpleAtoi(digits, &value) || value > kNoSizeLimit >> shift) {
    return absl::InvalidArgumentError(absl::StrCat(Quote(text), " is too large"));
  }
  return value << shift;
}

}  // namespace nccl_gate::tuner
