#include <cstdlib>

#include "core/facts/facts_json.h"
#include "core/policy/policy.h"
#include "core/probe/private_files.h"

// Facts, and the cached record that holds them.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace nccl_gate;
  const std::string_view text(reinterpret_cast<const char*>(data), size);
  Unseal("key", text);
  const absl::StatusOr<Facts> facts = FactsFromJson(text);
  if (!facts.ok()) return 0;
  MakePlan(*facts, {});
  const std::string sealed = Seal("key", {MachineToText(facts->machine)});
  if (MachineFromText(Unseal("key", sealed).at(0)) != facts->machine) std::abort();
  return 0;
}
