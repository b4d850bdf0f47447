// What the core needs of a library that runs some collectives itself. The two have separate C++
// runtimes, so no exception may pass between them.
#pragma once

#include <cuda.h>

#include <memory>
#include <span>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "core/bootstrap/channel.h"
#include "core/nccl/abi.h"
#include "core/profile/host_range.h"

namespace nccl_gate {

// One rank's state, which its Communicator holds.
class Collectives {
 public:
  virtual ~Collectives() = default;
  // Ends the kernels that wait for a peer.
  virtual void Abort() = 0;
  // A call has yet to end on the GPU.
  virtual bool IsRunning() const = 0;
  // No kernel or graph needs it any more.
  virtual bool IsIdle() const = 0;

  // What shows its kernels' work to another thread, for as long as this object lives.
  struct Signs {
    CUcontext context;
    CUevent last_kernel_ended;  // No capture ever holds it.
    CUdeviceptr counters;       // Words of 64 bits, whose sum grows with each kernel.
    size_t counter_bytes;
    bool was_captured;
  };
  virtual Signs signs() const = 0;
};

class CollectivesLibrary {
 public:
  struct Options {
    int rank;
    int ranks;
    CUdevice device;
    CUcontext context;                         // Null: the device's primary one.
    std::span<const tuner::HostRange> ranges;  // They live as long as the process.
    int numa_node;                             // Of the host memory, if not negative.
    bool graphs_mix;                           // Graphs may run beside other calls.
  };

  // All ranks call it, and it succeeds for all or for none.
  virtual absl::StatusOr<std::shared_ptr<Collectives>> Start(const Options& options,
                                                             bootstrap::Channel& channel) = 0;
  // Launches what this thread has put off until its group's end, and calls `end` once for NCCL's
  // part. `will_run` is false for a group that is only simulated.
  virtual ncclResult_t EndGroup(absl::FunctionRef<ncclResult_t()> end, bool will_run) = 0;

 protected:
  ~CollectivesLibrary() = default;
};

}  // namespace nccl_gate
