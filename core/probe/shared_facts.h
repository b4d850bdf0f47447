#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/probe/job_board.h"
#include "core/probe/prober.h"

namespace nccl_gate {

// A tuning profile as one process of the job has read it for all.
struct SharedProfile {
  std::string path;
  std::string contents;
  std::string error;  // Why there are no contents.
};

// The one that NCCL_GATE_PROFILE names, or else those that are installed.
std::vector<SharedProfile> ReadProfiles();

struct SharedFacts {
  Machine machine;
  std::vector<SharedProfile> profiles;
  ProbeView view;  // Of `machine`. Under `nccl-gate run` it is the launcher's.
  // Keeps the agreement alive. Absent if it was handed down, or could not be shared.
  std::optional<JobBoard> board;
};

enum class Asker {
  kProgram,   // It may yet fork, so CUDA must not start in it.
  kInit,      // NCCL is about to start CUDA here.
  kLauncher,  // It is about to become the program.
  kDoctor,    // It wants the machine as it is now, so the cache is left out.
};

// The facts on which this job's ranks on this host agree: those that `nccl-gate run` has handed
// down, or that another rank has posted, or else the cache's, probing for what it lacks.
SharedFacts ObtainSharedFacts(const ProbeScope& scope, Asker asker = Asker::kProgram);
// The same for exactly this view, so what was handed down does not count.
SharedFacts ObtainSharedFacts(const ProbeView& view, Asker asker = Asker::kProgram);

// The value of kInheritedFactsVariable for descendants that see these GPUs or some of them. Those
// that start long after take only the set of GPUs and the scope from it, and get fresh facts.
std::string ValueToHandDown(const SharedFacts& shared);
// For descendants that are all started by the caller, however late.
std::string ValueToHandDown(const Machine& machine);

}  // namespace nccl_gate
