#include "cli/common/hand_down.h"

#include "core/policy/policy.h"
#include "core/probe/shared_facts.h"
#include "core/settings/settings_reader.h"
#include "core/settings/variables.h"

namespace nccl_gate::cli {

// Here the GPUs are all visible and still idle, which they may not be for a rank.
Machine HandDownFacts(EnvironmentChanges& changes) {
  // The program may yet raise NCCL_P2P_LEVEL, so pairs beyond NCCL's default reach are tried too.
  const ProbeScope scope = ScopeOf(ReadUserSettings(0), /*crosses_host_bridges_by_default=*/true);
  SharedFacts shared = ObtainSharedFacts(scope, Asker::kLauncher);
  // A launcher may see no GPU although its ranks do, and what it finds without the helper is
  // partial.
  const bool is_whole = shared.machine.driver.works() && !shared.machine.probed_in_process;
  changes[kInheritedFactsVariable] =
      is_whole ? std::optional(ValueToHandDown(shared, scope)) : std::nullopt;
  // So that ranks started by another `run` get the same facts.
  if (is_whole && shared.board) shared.board->KeepAcrossExec();
  return shared.machine;
}

}  // namespace nccl_gate::cli
