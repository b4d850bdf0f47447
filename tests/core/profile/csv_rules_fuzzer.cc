#include <cstdlib>

#include "core/profile/csv_rules.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace nccl_gate::tuner;
  const auto rules = ParseCsvRules({reinterpret_cast<const char*>(data), size});
  if (!rules.ok()) return 0;
  const Rule& first = rules->front();
  const Rule kept = RulesFor(*rules, first.ranks, first.nodes).at(0);
  for (const uint64_t bytes : {first.min_bytes, first.max_bytes}) {
    if (!kept.Covers(first.collective, bytes)) std::abort();
  }
  return 0;
}
