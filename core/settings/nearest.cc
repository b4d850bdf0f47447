#include "core/settings/nearest.h"

#include <unistd.h>

#include <algorithm>
#include <numeric>
#include <tuple>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "core/settings/table.h"

namespace nccl_gate {
namespace {

constexpr size_t kMostEdits = 2;
constexpr std::string_view kGatePrefix = "NCCL_GATE_";

// The letters to add, drop or change.
size_t EditDistance(std::string_view word, std::string_view name) {
  std::vector<size_t> row(name.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : word) {
    size_t diagonal = row[0]++;
    for (size_t at = 1; at < row.size(); ++at) {
      const bool differs = absl::ascii_tolower(letter) != absl::ascii_tolower(name[at - 1]);
      diagonal = std::exchange(
          row[at], std::min({row[at] + 1, row[at - 1] + 1, diagonal + (differs ? 1 : 0)}));
    }
  }
  return row.back();
}

// As TIMEOUT is of INIT_TIMEOUT.
bool IsPartOf(std::string_view word, std::string_view name) {
  return word.size() > kMostEdits &&
         (absl::StartsWithIgnoreCase(name, word) || absl::EndsWithIgnoreCase(name, word));
}

}  // namespace

std::optional<std::string> Nearest(std::string_view word, const std::vector<std::string>& names) {
  std::optional<std::string> nearest;
  size_t fewest = kMostEdits + 2;
  for (const std::string& name : names) {
    size_t edits = EditDistance(word.substr(0, 100), name);
    if (edits > kMostEdits) edits = IsPartOf(word, name) ? kMostEdits + 1 : fewest;
    if (edits < fewest) std::tie(nearest, fewest) = std::tuple(name, edits);
  }
  return nearest;
}

std::vector<std::string> MistypedVariables() {
  std::vector<std::string> names;
  for (const SettingEntry& entry : kGateSettings)
    names.emplace_back(entry.name + kGatePrefix.size());
  std::vector<std::string> lines;
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    std::string_view name(*entry);
    name = name.substr(0, name.find('='));
    if (!absl::StartsWithIgnoreCase(name, kGatePrefix) || FindSetting(name) != nullptr) continue;
    // Others, such as an image's NCCL_GATE_VERSION, are somebody's own.
    if (const auto meant = Nearest(name.substr(kGatePrefix.size()), names))
      lines.push_back(absl::StrCat("ignoring ", name, "; did you mean ", kGatePrefix, *meant, "?"));
  }
  return lines;
}

}  // namespace nccl_gate
