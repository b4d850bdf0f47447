#include "core/nccl/name_filter.h"

#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace nccl_gate {

bool FilterAdmits(std::string_view filter, std::string_view name, std::optional<int> port) {
  const bool excludes = absl::ConsumePrefix(&filter, "^");
  const bool exact = absl::ConsumePrefix(&filter, "=");
  bool empty = true;
  for (const std::string_view entry : absl::StrSplit(filter, ',')) {
    const std::vector<std::string_view> fields = absl::StrSplit(entry, ':');
    if (fields[0].empty()) continue;
    empty = false;
    int wanted_port = 0;
    const bool other_port = port && fields.size() > 1 &&
                            absl::SimpleAtoi(fields[1], &wanted_port) && wanted_port != *port;
    if (!other_port && (exact ? name == fields[0] : name.starts_with(fields[0]))) return !excludes;
  }
  // To NCCL, an empty list matches every name.
  return empty != excludes;
}

}  // namespace nccl_gate
