#include "core/probe/xml_check.h"

#include <algorithm>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

namespace nccl_gate {
namespace {

// Where the tag that starts the text ends. A quoted value may hold any character.
size_t EndOfTag(std::string_view text) {
  for (size_t at = 0; (at = text.find_first_of("\"'>", at)) != std::string_view::npos; ++at) {
    if (text[at] == '>') return at;
    if (text[at - 1] == '=') at = text.find(text[at], at + 1);
    if (at == std::string_view::npos) break;
  }
  return std::string_view::npos;
}

const char* StrayText(std::string_view text) {
  if (text.starts_with("\xEF\xBB\xBF")) return "a byte-order mark";
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) return "UTF-16";
  if (text.starts_with('\t')) return "a tab between tags";
  if (text.starts_with("<?xml ")) return "an XML declaration";
  return text.starts_with('<') ? nullptr : "text outside a tag";
}

}  // namespace

XmlFile CheckXmlAsNcclDoes(std::string_view text) {
  std::vector<std::string_view> open;
  XmlFile file;
  int gpus = 0;
  size_t at = 0;
  const auto stop = [&](const char* what) {
    const std::string_view passed = text.substr(0, at);
    return XmlFile{.malformed =
                       absl::StrCat(what, " in line ", 1 + std::ranges::count(passed, '\n'))};
  };
  while ((at = text.find_first_not_of(" \r\n", at)) != std::string_view::npos) {
    const std::string_view rest = text.substr(at);
    if (const char* stray = StrayText(rest)) return stop(stray);
    const bool is_comment = rest.starts_with("<!--");
    const size_t end = is_comment ? rest.find("-->") : EndOfTag(rest);
    if (end == std::string_view::npos) return stop("a tag that never ends");
    const std::string_view tag = rest.substr(1, end - 1);
    if (tag.starts_with('/')) {
      // NCCL stops reading at a closing tag that has nothing to close.
      if (open.empty()) return file;
      if (open.back() != tag.substr(1)) return stop("a closing tag that does not match");
      open.pop_back();
    } else if (!is_comment) {
      const std::string_view name = tag.substr(0, tag.find_first_of(" /\r\n"));
      if (name == "channel") gpus = 0;
      if (name == "gpu" && !open.empty() && open.back() == "channel" &&
          !absl::StrContains(tag, "rank=")) {
        file.channel_gpus = std::max(file.channel_gpus, ++gpus);
      }
      if (!tag.ends_with('/')) open.push_back(name);
    }
    at += end + (is_comment ? 3 : 1);
  }
  return open.empty() ? file : stop("a tag that is never closed");
}

}  // namespace nccl_gate
