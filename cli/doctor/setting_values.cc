#include "cli/doctor/setting_values.h"

#include <algorithm>
#include <cstdlib>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "core/base/text.h"
#include "core/nccl/releases.h"
#include "core/settings/choice_list.h"
#include "core/settings/table.h"

namespace nccl_gate {
namespace {

// Settings that the table lacks are judged by their name's ending.
constexpr std::string_view kNumberEndings[] = {"_ENABLE",   "_DISABLE", "_REGISTER", "BUFFSIZE",
                                               "CHUNKSIZE", "NTHREADS", "NCHANNELS", "_CTAS"};

bool IsOneOf(std::string_view value, std::initializer_list<std::string_view> choices) {
  return std::ranges::find(choices, value) != choices.end();
}

// One character added or dropped, or two neighbours exchanged. A changed one can give another
// real name: NCCL_GIN_ENABLE and NCCL_WIN_ENABLE.
bool DiffersByOneEdit(std::string_view a, std::string_view b) {
  const auto [rest_a, rest_b] = std::ranges::mismatch(a, b);
  a.remove_prefix(rest_a - a.begin());
  b.remove_prefix(rest_b - b.begin());
  while (!a.empty() && !b.empty() && a.back() == b.back()) {
    a.remove_suffix(1);
    b.remove_suffix(1);
  }
  return a.size() + b.size() <= 1 ||
         (a.size() == 2 && b.size() == 2 && a[0] == b[1] && a[1] == b[0]);
}

// NCCL_ names that are merely unknown belong to plugins and images, and get no remark.
std::optional<std::string> NameMistake(const std::string& name) {
  const std::string upper = absl::AsciiStrToUpper(name);
  const std::string opposite =
      absl::StrReplaceAll(upper, {{"_ENABLE", "_DISABLE"}, {"_DISABLE", "_ENABLE"}});
  for (const SettingEntry& known : kNcclSettings) {
    if (DiffersByOneEdit(upper, known.name) || opposite == known.name) {
      return absl::StrCat("NCCL has no such setting; it has ", known.name);
    }
  }
  return std::nullopt;
}

std::optional<std::string> NumberMistake(const std::string& value, std::optional<int64_t> number) {
  if (!number) return "the number is out of range, so NCCL uses its default";
  char* end = nullptr;
  std::strtoll(value.c_str(), &end, 0);
  const std::string_view rest = absl::StripAsciiWhitespace(end);
  const bool has_digits = end != value.c_str();
  const bool is_octal = value.size() > 1 && value[0] == '0' && absl::ascii_isdigit(value[1]);
  if (has_digits && (rest.empty() || rest[0] == '#') && !(is_octal && *number > 7)) {
    return std::nullopt;
  }
  return absl::StrCat("NCCL reads that as ", *number, "; write a plain number, without quotes");
}

// Characters that a shell or an editor would have removed, and that NCCL keeps.
std::optional<std::string> StrayCharacters(const std::string& value) {
  if (value.back() == '\r') return "the carriage return is part of the value; use LF line endings";
  if (value.front() == '"' || value.front() == '\'') {
    return "the quotes are part of the value; remove them";
  }
  if (absl::StrContains(value, " #") || absl::StrContains(value, "\t#")) {
    return "the comment is part of the value; move it to a line of its own";
  }
  if (absl::StripAsciiWhitespace(value).size() != value.size()) {
    return "the white space is part of the value; remove it";
  }
  if (absl::StrContains(value, '$') || value.front() == '~') {
    return "NCCL expands neither variables nor ~; write the value out";
  }
  return std::nullopt;
}

std::optional<std::string> WordMistake(std::string value, SettingType type, int nccl_version) {
  const auto is_before = [&](int version) { return nccl_version != 0 && nccl_version < version; };
  if (type == SettingType::kDebugLevel && !is_before(nccl::since::kTrimmedDebugLevel))
    absl::StripAsciiWhitespace(&value);
  if (value.empty()) return std::nullopt;
  if (type == SettingType::kLevel && absl::ascii_isdigit(value[0])) return std::nullopt;
  if (auto stray = StrayCharacters(value)) return stray;
  if (type == SettingType::kLevel &&
      !IsOneOf(value, {"LOC", "NVL", "NVB", "PIX", "PXB", "PXN", "PHB", "SYS"}) &&
      (value != "C2C" || is_before(nccl::since::kLevelC2c)) &&
      (value != "P2C" || is_before(nccl::since::kLevelP2c))) {
    return "NCCL ignores that; write LOC, NVL, PIX, PXB, PHB or SYS, in upper case";
  }
  if (type == SettingType::kDebugLevel &&
      !IsOneOf(absl::AsciiStrToUpper(value),
               {"NONE", "VERSION", "WARN", "INFO", "ABORT", "TRACE"})) {
    return "NCCL has no such level; write VERSION, WARN, INFO or TRACE";
  }
  return std::nullopt;
}

std::optional<std::string> ChoiceMistake(const std::string& name, const std::string& value,
                                         int nccl_version) {
  if (name == "NCCL_SOCKET_FAMILY" && !IsOneOf(value, {"AF_INET", "AF_INET6"})) {
    return "NCCL ignores that; write AF_INET or AF_INET6";
  }
  const auto unknown =
      name == "NCCL_ALGO" || name == "NCCL_PROTO" ? UnknownChoice(name, value) : std::nullopt;
  if (!unknown) return std::nullopt;
  const bool is_ignored = nccl_version != 0 && nccl_version < nccl::since::kStrictAlgorithmLists;
  return *unknown +
         (is_ignored ? ", so NCCL ignores that word" : ", and an unknown word fails the init");
}

}  // namespace

std::optional<std::string> SettingMistake(const UserSettings& settings, const std::string& name,
                                          int nccl_version) {
  const UserSetting* setting = settings.Find(name);
  if (setting == nullptr || setting->value.empty() || name.starts_with("NCCL_GATE_")) {
    return std::nullopt;
  }
  SettingType type = SettingType::kText;
  if (const SettingEntry* known = FindSetting(name)) {
    if (nccl_version != 0 && nccl_version < known->since) {
      return absl::StrCat("NCCL ", FormatNcclVersion(nccl_version), " ignores it; it came with ",
                          FormatNcclVersion(known->since));
    }
    type = known->type;
  } else if (auto mistake = NameMistake(name)) {
    return mistake;
  } else if (std::ranges::any_of(kNumberEndings,
                                 [&](std::string_view ending) { return name.ends_with(ending); })) {
    type = SettingType::kNumber;
  } else {
    return std::nullopt;
  }

  if (type != SettingType::kNumber && type != SettingType::kExactlyOne) {
    auto mistake = WordMistake(setting->value, type, nccl_version);
    return mistake ? mistake : ChoiceMistake(name, setting->value, nccl_version);
  }
  const std::optional<int64_t> number = settings.Integer(name);
  if (auto mistake = NumberMistake(setting->value, number)) return mistake;
  if (type == SettingType::kExactlyOne && number != 0 && number != 1) return "NCCL acts on 1 only";
  return std::nullopt;
}

}  // namespace nccl_gate
