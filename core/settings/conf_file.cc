#include "core/settings/conf_file.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "core/nccl/releases.h"

namespace nccl_gate {
namespace {

constexpr size_t kLineBuffer = 4095;
constexpr size_t kLongestField = 1023;
constexpr size_t kMostProblems = 100;

constexpr std::string_view kPrefix = "NCCL_";
constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

bool IsSettingName(std::string_view name) {
  return name.starts_with(kPrefix) && std::ranges::all_of(name, [](char c) {
           return absl::ascii_isupper(c) || absl::ascii_isdigit(c) || c == '_';
         });
}

// Why a line that sets no NCCL_ name has no effect; empty if it was not meant to have one.
std::string_view WhyIgnored(std::string_view line) {
  const bool marked = line.starts_with(kByteOrderMark);
  if (marked) line.remove_prefix(kByteOrderMark.size());
  const size_t start = line.find_first_not_of(" \t");
  if (start == std::string_view::npos || line[start] == '#' || line[start] == ';') return "";
  const std::string_view name = line.substr(0, line.find('='));
  const size_t prefix = absl::AsciiStrToUpper(name).find(kPrefix);
  // TORCH_NCCL_* and the like are other programs' variables.
  if (prefix == std::string::npos || (prefix > 0 && name[prefix - 1] == '_')) return "";

  if (marked) return "it starts with a byte-order mark; save the file without one";
  if (line.substr(start).starts_with("export")) return "the file is no script; remove `export`";
  if (name.size() == line.size()) return "it has no `=`; write NAME=VALUE";
  if (start > 0) return "it is indented; start the line with the name";
  if (name.ends_with(' ') || name.ends_with('\t')) return "it has a space before `=`; remove it";
  if (IsSettingName(absl::AsciiStrToUpper(name))) return "names must be in upper case";
  return "the text before `=` is not just a name; write NAME=VALUE";
}

class ConfFile {
 public:
  ConfFile(const std::string& path, UserSettings& settings) : path_(path), settings_(settings) {}

  void Apply(std::string_view line, int number) {
    const size_t equals = line.find('=');
    const std::string_view name = line.substr(0, std::min(equals, kLongestField));
    if (equals == std::string_view::npos || !IsSettingName(name)) {
      if (const std::string_view why = WhyIgnored(line); !why.empty()) {
        Report(number, absl::StrCat("NCCL ignores ", Printable(line), ": ", why));
      }
      return;
    }
    const std::string value(line.substr(equals + 1, kLongestField));
    if (line.size() - equals - 1 > kLongestField) {
      Report(number, absl::StrCat("NCCL reads only the first ", kLongestField, " bytes of ", name));
    }
    const auto [entry, added] =
        settings_.values.try_emplace(std::string(name), UserSetting{value, Source(number)});
    if (name == "NCCL_CONF_FILE") {
      Report(number, "NCCL takes NCCL_CONF_FILE from the environment only");
    } else if (!added && entry->second.value != value) {
      Report(number, absl::StrCat("NCCL ignores ", Printable(line), ": the first value stands, ",
                                  Printable(entry->second.value), " from ", entry->second.source));
    }
  }

  void Report(int number, const std::string& problem) {
    if (settings_.file_problems.size() < kMostProblems) {
      settings_.file_problems.push_back(absl::StrCat(Source(number), ": ", problem));
    }
  }

 private:
  std::string Source(int number) const { return absl::StrCat(path_, " line ", number); }

  const std::string& path_;
  UserSettings& settings_;
};

}  // namespace

std::string Printable(std::string_view text) {
  constexpr size_t kLongest = 80;
  std::string result = "`";
  for (const char c : text.substr(0, kLongest)) {
    result += absl::ascii_isprint(c) ? std::string(1, c) : absl::CHexEscape(std::string(1, c));
  }
  return result + (text.size() > kLongest ? "...`" : "`");
}

void ApplyConfFile(std::string_view contents, const std::string& path, int nccl_version,
                   UserSettings& settings) {
  if (contents.find('\0') != std::string_view::npos) {
    settings.file_problems.push_back(absl::StrCat(
        path, ": NCCL cannot read zero bytes, which UTF-16 has; save the file as UTF-8"));
  }
  const bool buffered = nccl_version == 0 || nccl_version >= nccl::since::kConfLineBuffer;
  ConfFile file(path, settings);
  for (int number = 1; !contents.empty();) {
    const size_t newline = contents.find('\n');
    size_t length = newline == std::string_view::npos ? contents.size() : newline + 1;
    if (buffered) length = std::min(length, kLineBuffer);
    std::string_view line = contents.substr(0, length);
    contents.remove_prefix(length);
    const bool complete = line.ends_with('\n');

    line = line.substr(0, line.find('\0'));
    if (line.ends_with('\n')) line.remove_suffix(1);
    if (buffered && line.ends_with('\r')) line.remove_suffix(1);
    if (line.find("\rNCCL_") != std::string_view::npos) {
      file.Report(number, "NCCL reads several lines as one; end lines with LF, not CR alone");
    }
    file.Apply(line, number);
    if (complete) ++number;
  }
}

}  // namespace nccl_gate
