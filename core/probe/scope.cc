#include "core/probe/scope.h"

#include <cstdlib>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace nccl_gate {

bool ProbeScope::Covers(const ProbeScope& other) const {
  return farthest_p2p >= other.farthest_p2p && (multicast || !other.multicast) &&
         (left_out & ~other.left_out).none() && (unused_gpus & ~other.unused_gpus) == 0 &&
         (is_certain || !other.is_certain) && topology_file == other.topology_file;
}

std::string ProbeScope::Encode() const {
  return absl::StrCat(farthest_p2p ? static_cast<int>(*farthest_p2p) : -1, " ", multicast, " ",
                      left_out.to_string(), " ", unused_gpus, " ", is_certain, " ", topology_file);
}

ProbeScope ProbeScope::Decode(std::string_view text) {
  // The path comes last, because it may hold spaces.
  std::vector<std::string> words = absl::StrSplit(text, absl::MaxSplits(' ', 5));
  words.resize(6);
  ProbeScope scope{.farthest_p2p = std::nullopt,
                   .multicast = words[1] != "0",
                   .left_out = std::strtoull(words[2].c_str(), nullptr, 2),
                   .unused_gpus = std::strtoull(words[3].c_str(), nullptr, 10),
                   .topology_file = words[5],
                   .is_certain = words[4] == "1"};
  if (int farthest = 0; absl::SimpleAtoi(words[0], &farthest) && farthest >= 0)
    scope.farthest_p2p = static_cast<Path>(farthest);
  return scope;
}

}  // namespace nccl_gate
