#include "core/settings/choice_list.h"

#include <algorithm>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "core/base/text.h"

namespace nccl_gate {
namespace {

constexpr std::string_view kAlgorithmWords =
    "Tree,Ring,CollNetDirect,CollNetChain,NVLS,NVLSTree,PAT";
constexpr std::string_view kProtocolWords = "LL,LL128,Simple";
constexpr std::string_view kCollectiveWords = "Broadcast,Reduce,AllGather,ReduceScatter,AllReduce";

std::vector<std::string_view> Pieces(std::string_view text, char separator) {
  return absl::StrSplit(text, separator, absl::SkipEmpty());
}

bool ListsWord(std::string_view list, std::string_view word) {
  return std::ranges::any_of(Pieces(list, ','), [&](std::string_view other) {
    return absl::EqualsIgnoreCase(other, word);
  });
}

std::string NotOneOf(std::string_view word, std::string_view words) {
  return absl::StrCat(Quote(word), " is not one of ", words);
}

}  // namespace

std::optional<std::string> UnknownChoice(std::string_view setting, std::string_view value) {
  const std::string_view known = setting == "NCCL_ALGO" ? kAlgorithmWords : kProtocolWords;
  for (const std::string_view entry : Pieces(value, ';')) {
    const std::vector<std::string_view> parts = Pieces(entry, ':');
    if (parts.empty()) continue;
    if (parts.size() > 1 && !ListsWord(kCollectiveWords, parts[0])) {
      return NotOneOf(parts[0], kCollectiveWords);
    }
    const std::string_view list = absl::StripPrefix(parts[parts.size() > 1 ? 1 : 0], "^");
    for (const std::string_view word : Pieces(list, ',')) {
      if (!ListsWord(known, word)) return NotOneOf(word, known);
    }
  }
  return std::nullopt;
}

bool EnablesChoice(std::string_view value, std::string_view choice) {
  return std::ranges::any_of(Pieces(value, ';'), [&](std::string_view entry) {
    entry.remove_prefix(entry.find(':') + 1);
    const bool excludes = absl::ConsumePrefix(&entry, "^");
    return ListsWord(entry, choice) != excludes;
  });
}

}  // namespace nccl_gate
