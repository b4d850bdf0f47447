#include <cstdlib>

#include "plugin/tuner/csv_rules.h"
#include "plugin/tuner/rule_index.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace nccl_gate::tuner;
  const auto rules = ParseCsvRules({reinterpret_cast<const char*>(data), size});
  if (!rules.ok()) return 0;
  const Rule& first = rules->front();
  const RuleIndex index(*rules, first.ranks, first.nodes);
  for (const uint64_t bytes : {first.min_bytes, first.max_bytes}) {
    if (index.Find(first.collective, bytes).empty()) std::abort();
  }
  return 0;
}
