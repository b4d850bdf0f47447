// Makes one rank's calls run one at a time and in their order, on whichever streams and in
// whichever graphs they are. NCCL promises that of a communicator's calls, and two of our kernels
// at once would mix their data.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <vector>

#include "collectives/engine/cuda.h"

namespace nccl_gate::allreduce {

// Not thread-safe. The rank's context must be current.
class LaunchOrder {
 public:
  // Without `graphs_mix`, the program itself keeps a graph from running beside other calls.
  LaunchOrder(const Cuda& cuda, bool graphs_mix) : cuda_(cuda), graphs_mix_(graphs_mix) {}
  LaunchOrder(const LaunchOrder&) = delete;
  LaunchOrder& operator=(const LaunchOrder&) = delete;
  ~LaunchOrder();

  absl::Status Open();
  // What the stream gets between these two is the next call.
  absl::Status Begin(CUstream stream);
  absl::Status End(CUstream stream);

  // Makes `later` wait for what `earlier` has now.
  absl::Status Follow(CUstream later, CUstream earlier) const;
  // Other streams, of this object's, that can follow that one, also into its capture.
  absl::StatusOr<std::vector<CUstream>> StreamsBeside(CUstream stream, size_t count);

  bool IsRunning() const;
  // A graph is left that could start a kernel.
  bool HasGraphs() const;

  // Any thread may call these two.
  CUevent last_kernel_ended() const { return last_kernel_ended_; }
  bool was_captured() const { return was_captured_; }

 private:
  using Nodes = std::vector<CUgraphNode>;
  struct StreamState {
    CUgraph graph = nullptr;  // Null outside a capture.
    cuuint64_t id = 0;
    Nodes tips;
  };
  struct Capture {
    std::shared_ptr<std::atomic<bool>> is_gone;  // Set when the graph and its copies are destroyed.
    Nodes last_call;
    CUgraphNode record = nullptr;  // Of the event, after the last call.
  };

  absl::StatusOr<StreamState> Inspect(CUstream stream) const;
  absl::Status BeginCapture(const StreamState& state, CUstream stream);
  absl::Status RecordAfter(const StreamState& state, Capture& capture) const;

  const Cuda& cuda_;
  const bool graphs_mix_;
  CUevent last_kernel_ended_ = nullptr;
  CUevent scratch_ = nullptr;
  std::vector<CUstream> side_streams_;
  std::atomic<bool> was_captured_ = false;
  bool is_capturing_ = false;  // Between Begin and End.
  std::map<cuuint64_t, Capture> captures_;
};

}  // namespace nccl_gate::allreduce
