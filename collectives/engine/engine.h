#pragma once

#include <memory>
#include <optional>

#include "collectives/engine/copied_sums.h"
#include "collectives/engine/exchange.h"
#include "collectives/engine/first_launch.h"
#include "collectives/engine/launch_order.h"
#include "collectives/engine/pipelined_sums.h"
#include "collectives/engine/slot_sums.h"

namespace nccl_gate::allreduce {

struct EngineOptions {
  size_t ExchangeSize() const;

  int rank;
  int ranks;
  size_t capacity;  // The largest message of the forms that are not pipelined.
  bool graphs_mix = true;
  bool has_pipeline = false;
  bool has_copy_engines = false;  // As a mover of the pipeline.
  int numa_node = -1;             // Of the host memory, if not negative.
  const char* ptx = kKernels;
};

// One rank's end of the host all-reduce. All ranks enqueue the same sizes, types and shapes in the
// same order. Like an NCCL communicator, it serves one thread at a time.
class Engine {
 public:
  // In the current context, which must outlive it.
  static absl::StatusOr<std::unique_ptr<Engine>> Open(const Driver& driver,
                                                      std::shared_ptr<Exchange> exchange,
                                                      const EngineOptions& options);
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  // Waits for the GPU, as freeing its memory does. See IsIdle.
  ~Engine();

  absl::Status Enqueue(const AllReduce& sum, tuner::HostShape shape, CUstream stream) {
    return EnqueueAs(sum, UsualGeometry(shape, sum.bytes), stream);
  }
  absl::Status EnqueueAs(const AllReduce& sum, const Geometry& geometry, CUstream stream);
  // One step of a sum's work, from 0 on, for a caller that has entered the context and keeps the
  // order. It says whether there is another.
  absl::StatusOr<bool> Launch(const AllReduce& sum, const Geometry& geometry, CUstream stream,
                              unsigned step) const;

  // Ends the kernels that wait for a peer, now and from now on. Any thread may call these two.
  void Abort() { exchange_->Abort(); }
  bool is_aborted() const { return exchange_->is_aborted(); }

  // Whether a call has yet to end on the GPU.
  bool IsRunning() const;
  // Whether it can be destroyed without waiting: no kernel runs, and no graph could start one.
  bool IsIdle() const;

  CUcontext context() const { return context_; }
  ContextScope EnterContext() const { return {cuda_, context_}; }
  LaunchOrder& order() { return *order_; }
  FirstLaunch& first_launch() { return *first_launch_; }
  // The first counters, of which every call raises one or more.
  CUdeviceptr progress() const { return counters_ + kCountersOffset; }
  size_t progress_bytes() const { return progress_bytes_; }

 private:
  // The word that says that a kernel has given up comes first.
  static constexpr size_t kCountersOffset = 8;

  Engine(const Driver& driver, std::shared_ptr<Exchange> exchange, const EngineOptions& options);
  absl::Status Start(const EngineOptions& options);
  absl::Status AllocateCounters(size_t words);

  const Cuda cuda_;
  const std::shared_ptr<Exchange> exchange_;
  CUcontext context_ = nullptr;
  bool is_registered_ = false;
  CUdeviceptr counters_ = 0;
  size_t progress_bytes_ = 0;
  std::optional<SlotSums> slots_;
  std::optional<PipelinedSums> pipeline_;
  std::optional<CopiedSums> copies_;
  std::optional<LaunchOrder> order_;
  std::optional<FirstLaunch> first_launch_;
};

}  // namespace nccl_gate::allreduce
