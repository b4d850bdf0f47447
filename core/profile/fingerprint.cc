#include "core/profile/fingerprint.h"

#include <algorithm>
#include <set>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "core/base/text.h"
#include "core/settings/user_settings.h"

namespace nccl_gate::tuner {
namespace {

std::string Show(int count) { return absl::StrCat(count); }
std::string Show(const std::string& text) {
  return text.empty() ? "none" : absl::StrCat("\"", absl::CHexEscape(text), "\"");
}

template <typename Value>
std::string Contrast(std::string_view name, const Value& measured, const Value& here) {
  return absl::StrCat(name, " ", Show(measured), " (here ", Show(here), ")");
}

void Compare(std::string_view name, const auto& measured, const auto& here, Differences& found) {
  if (measured != here) found.push_back(Contrast(name, measured, here));
}

std::string EffectiveValue(const std::string& name, std::string_view value) {
  return UserSettings{{{name, {std::string(value)}}}}.Effective(name);
}

// The words of a list, with one spelling for each NAME=VALUE that has an effect.
std::set<std::string> InEffect(std::string_view list, bool with_allocation = true) {
  std::set<std::string> words;
  for (const std::string_view word : absl::StrSplit(list, ' ', absl::SkipEmpty())) {
    const std::pair<std::string, std::string> parts = absl::StrSplit(word, absl::MaxSplits('=', 1));
    const auto& [name, value] = parts;
    if (!with_allocation && std::ranges::count(kAllocationVariables, name) != 0) continue;
    const std::string effective = EffectiveValue(name, value);
    if (value.empty() || !effective.empty()) words.insert(absl::StrCat(name, "=", effective));
  }
  return words;
}

std::set<std::string> AllInEffect(const Fingerprint& side) {
  return InEffect(
      absl::StrCat(side.plan, " ", side.links, " ", side.host ? side.host->variables : ""));
}

}  // namespace

std::string HostFingerprint::Encode() const {
  return JoinFields({driver, topology, transport, variables});
}

std::optional<HostFingerprint> HostFingerprint::Decode(std::string_view line) {
  const std::vector<std::string> fields = SplitFields(line);
  if (fields.size() != 4) return std::nullopt;
  return HostFingerprint{fields[0], fields[1], fields[2], fields[3]};
}

void AppendVariable(std::string& list, std::string_view name, std::string_view value) {
  if (EffectiveValue(std::string(name), value).empty()) return;
  absl::StrAppend(&list, list.empty() ? "" : " ", name, "=", value);
}

Differences SharedDifferences(const Fingerprint& measured, const Fingerprint& here) {
  Differences found;
  Compare("NCCL", measured.nccl, here.nccl, found);
  Compare("ranks", measured.ranks, here.ranks, found);
  Compare("nodes", measured.nodes, here.nodes, found);
  return found;
}

Differences LocalDifferences(Fingerprint measured, const Fingerprint& here) {
  // Stored profiles may name a repair that no longer counts, or the level that NVB has replaced.
  measured.plan = absl::StrReplaceAll(
      measured.plan, {{" shared-memory", ""}, {"shared-memory", ""}, {"=NVL", "=NVB"}});
  Differences found;
  const auto compare_lists = [&](const char* name, const std::string& then, const std::string& now,
                                 bool with_allocation) {
    if (!std::ranges::includes(AllInEffect(here), InEffect(then, with_allocation)) ||
        !std::ranges::includes(AllInEffect(measured), InEffect(now, with_allocation)))
      found.push_back(Contrast(name, then, now));
  };
  Compare("GPUs", measured.gpus, here.gpus, found);
  compare_lists("plan", measured.plan, here.plan, true);
  compare_lists("link settings", measured.links, here.links, true);
  if (measured.host) {
    const HostFingerprint now = here.host.value_or(HostFingerprint());
    Compare("driver", measured.host->driver, now.driver, found);
    Compare("topology", measured.host->topology, now.topology, found);
    Compare("net plugin", measured.host->transport, now.transport, found);
    compare_lists("variables", measured.host->variables, now.variables, false);
  }
  return found;
}

std::string Describe(const Differences& differences) {
  return differences.empty() ? "" : "it was measured with " + absl::StrJoin(differences, ", ");
}

}  // namespace nccl_gate::tuner
