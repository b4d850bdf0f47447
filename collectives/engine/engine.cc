#include "collectives/engine/engine.h"

#include "absl/cleanup/cleanup.h"
#include "collectives/engine/waiting.h"
#include "core/base/status_macros.h"

namespace nccl_gate::allreduce {

size_t EngineOptions::ExchangeSize() const {
  return Exchange::SizeFor(SlotLayout(ranks, capacity).shared_bytes() +
                           (has_pipeline ? Rings::SharedBytes(ranks) : 0));
}

Engine::Engine(const Driver& driver, std::shared_ptr<Exchange> exchange,
               const EngineOptions& options)
    : cuda_(driver), exchange_(std::move(exchange)) {
  cuda_.cuCtxGetCurrent(&context_);
  order_.emplace(cuda_, options.graphs_mix);
  first_launch_.emplace(context_);
}

absl::StatusOr<std::unique_ptr<Engine>> Engine::Open(const Driver& driver,
                                                     std::shared_ptr<Exchange> exchange,
                                                     const EngineOptions& options) {
  std::unique_ptr<Engine> engine(new Engine(driver, std::move(exchange), options));
  RETURN_IF_ERROR(engine->Start(options));
  return engine;
}

absl::Status Engine::Start(const EngineOptions& options) {
  RETURN_IF_ERROR(NCCL_GATE_CHECKED(cuda_, cuMemHostRegister, exchange_->memory(),
                                    exchange_->size(), CU_MEMHOSTREGISTER_DEVICEMAP));
  is_registered_ = true;
  CUdeviceptr host = 0;
  RETURN_IF_ERROR(
      NCCL_GATE_CHECKED(cuda_, cuMemHostGetDevicePointer, &host, exchange_->memory(), 0));
  const SlotLayout layout(options.ranks, options.capacity);
  // The watch reads them in pairs, up to the first of the last kind.
  progress_bytes_ = (Rings::kCounters + layout.per_peer_pieces + 2) / 2 * 8;
  RETURN_IF_ERROR(AllocateCounters((kCountersOffset + progress_bytes_) / 4 + layout.counters()));

  const auto memory = [&](size_t bytes_before, size_t counters_before) {
    return KernelMemory{host + Exchange::kSharedOffset + bytes_before,
                        reinterpret_cast<unsigned*>(progress()) + counters_before,
                        reinterpret_cast<unsigned*>(host + exchange_->abort_offset()),
                        reinterpret_cast<unsigned*>(counters_)};
  };
  slots_.emplace(cuda_, options.rank, options.ranks, options.capacity);
  RETURN_IF_ERROR(slots_->Open(options.ptx, memory(0, Rings::kCounters)));
  const Rings rings(memory(layout.shared_bytes(), 0), options.rank, options.ranks);
  if (options.has_pipeline) RETURN_IF_ERROR(pipeline_.emplace(cuda_, rings).Open());
  if (options.has_copy_engines) {
    const uintptr_t to_host = reinterpret_cast<uintptr_t>(exchange_->memory()) - host;
    RETURN_IF_ERROR(copies_.emplace(cuda_, rings, to_host, *order_).Open());
  }
  return order_->Open();
}

absl::Status Engine::AllocateCounters(size_t words) {
  RETURN_IF_ERROR(NCCL_GATE_CHECKED(cuda_, cuMemAlloc, &counters_, words * 4));
  // The default stream would wait for the program's work.
  CUstream stream = nullptr;
  RETURN_IF_ERROR(NCCL_GATE_CHECKED(cuda_, cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING));
  const absl::Cleanup destroy = [&] { NCCL_GATE_DRIVER_CALL(cuda_, cuStreamDestroy)(stream); };
  RETURN_IF_ERROR(NCCL_GATE_CHECKED(cuda_, cuMemsetD32Async, counters_, 0, words, stream));
  return AwaitStream(cuda_, stream);
}

Engine::~Engine() {
  const ContextScope scope = EnterContext();
  const OutsideCapture outside(cuda_);
  if (counters_ != 0) cuda_.cuMemFree(counters_);
  if (is_registered_) cuda_.cuMemHostUnregister(exchange_->memory());
  slots_.reset();
  pipeline_.reset();
  copies_.reset();
  order_.reset();
}

absl::Status Engine::EnqueueAs(const AllReduce& sum, const Geometry& geometry, CUstream stream) {
  const ContextScope scope = EnterContext();
  const std::unique_lock lock = first_launch_->LockFor(stream);
  RETURN_IF_ERROR(order_->Begin(stream));
  bool has_more = true;
  for (unsigned step = 0; has_more; ++step) {
    ASSIGN_OR_RETURN(has_more, Launch(sum, geometry, stream, step));
  }
  return order_->End(stream);
}

absl::StatusOr<bool> Engine::Launch(const AllReduce& sum, const Geometry& geometry, CUstream stream,
                                    unsigned step) const {
  const tuner::HostShape shape = geometry.shape;
  if (shape.is_pipelined() && (sum.bytes == 0 || !pipeline_ || (shape.is_copied() && !copies_)))
    return absl::InvalidArgumentError("the message does not fit the rings");
  if (shape.is_copied()) return copies_->Launch(sum, shape, stream, step);
  RETURN_IF_ERROR(shape.is_pipelined() ? pipeline_->Launch(sum, shape, stream)
                                       : slots_->Launch(sum, geometry, stream));
  return false;
}

bool Engine::IsRunning() const {
  const ContextScope scope = EnterContext();
  const OutsideCapture outside(cuda_);
  return order_->IsRunning();
}

bool Engine::IsIdle() const { return !order_->HasGraphs() && !IsRunning(); }

}  // namespace nccl_gate::allreduce
