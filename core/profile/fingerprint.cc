#include "core/profile/fingerprint.h"

#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "core/base/text.h"

namespace nccl_gate::tuner {
namespace {

std::string Show(int count) { return absl::StrCat(count); }
std::string Show(const std::string& text) {
  return text.empty() ? "none" : absl::StrCat("\"", absl::CHexEscape(text), "\"");
}

struct Differences {
  template <typename Value>
  Differences& Compare(std::string_view name, const Value& measured, const Value& here) {
    if (measured != here) {
      absl::StrAppend(&text, text.empty() ? "it was measured with " : ", ", name, " ",
                      Show(measured), " (here ", Show(here), ")");
    }
    return *this;
  }

  std::string text;
};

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
  if (value.empty() || (value == "0" && name.ends_with("_DISABLE"))) return;
  absl::StrAppend(&list, list.empty() ? "" : " ", name, "=", value);
}

std::string SharedDifferences(const Fingerprint& measured, const Fingerprint& here) {
  return Differences()
      .Compare("NCCL", measured.nccl, here.nccl)
      .Compare("ranks", measured.ranks, here.ranks)
      .Compare("nodes", measured.nodes, here.nodes)
      .text;
}

std::string LocalDifferences(Fingerprint measured, const Fingerprint& here) {
  // Stored profiles may name a repair that no longer counts, or the level that NVB has replaced.
  measured.plan = absl::StrReplaceAll(
      measured.plan, {{" shared-memory", ""}, {"shared-memory", ""}, {"=NVL", "=NVB"}});
  Differences differences;
  differences.Compare("GPUs", measured.gpus, here.gpus)
      .Compare("plan", measured.plan, here.plan)
      .Compare("link settings", measured.links, here.links);
  if (measured.host) {
    const HostFingerprint now = here.host.value_or(HostFingerprint());
    differences.Compare("driver", measured.host->driver, now.driver)
        .Compare("topology", measured.host->topology, now.topology)
        .Compare("net plugin", measured.host->transport, now.transport)
        .Compare("variables", measured.host->variables, now.variables);
  }
  return differences.text;
}

}  // namespace nccl_gate::tuner
