// The calls that this library defines beyond the wrapper's.
//
// Whether an all-reduce is ours depends only on what its ranks share: the communicator, the count,
// the type and the operator. Being in a group does not count, since ranks may group their calls
// differently.

#include "collectives/engine/join.h"
#include "collectives/library/call_group.h"
#include "wrapper/forward.h"

namespace nccl_gate::allreduce {
namespace {

// A plain pointer, since a program may make calls while its thread ends.
thread_local CallGroup* open_call_group;

absl::StatusOr<std::shared_ptr<Collectives>> StartEngine(const CollectivesLibrary::Options& given,
                                                         bootstrap::Channel& channel) {
  const absl::StatusOr<Driver> driver = Driver::Load();
  if (!driver.ok()) return driver.status();
  CUcontext context = given.context;
  // NCCL holds the primary one too, for longer.
  if (context == nullptr &&
      driver->cuDevicePrimaryCtxRetain(&context, given.device) == CUDA_SUCCESS)
    NCCL_GATE_DRIVER_CALL(*driver, cuDevicePrimaryCtxRelease)(given.device);
  const ContextScope scope(*driver, context);
  const EngineOptions options = {.rank = given.rank,
                                 .ranks = given.ranks,
                                 .capacity = tuner::LargestWholeSize(given.ranges),
                                 .graphs_mix = given.graphs_mix,
                                 .has_pipeline = tuner::AnyIsPipelined(given.ranges),
                                 .has_copy_engines = tuner::AnyIsCopied(given.ranges),
                                 .numa_node = given.numa_node};
  const absl::StatusOr<std::shared_ptr<Exchange>> exchange = ShareExchange(channel, options);
  if (!exchange.ok()) return exchange.status();
  absl::StatusOr<std::unique_ptr<Engine>> engine =
      OpenAndCheck(*driver, channel, *exchange, options);
  if (!engine.ok()) return engine.status();
  return std::make_shared<HostCollectives>(given.ranges, *std::move(engine));
}

class HostLibrary final : public CollectivesLibrary {
  absl::StatusOr<std::shared_ptr<Collectives>> Start(const Options& options,
                                                     bootstrap::Channel& channel) override {
    return AtBoundary<absl::StatusOr<std::shared_ptr<Collectives>>>(
        absl::Status(absl::StatusCode::kResourceExhausted, ""),
        [&] { return StartEngine(options, channel); });
  }

  ncclResult_t EndGroup(NcclCall end, bool will_run) override {
    const std::unique_ptr<CallGroup> group(std::exchange(open_call_group, nullptr));
    if (!group) return end();
    return will_run ? group->Run(end) : group->Simulate(end);
  }
};
constinit HostLibrary library;

std::shared_ptr<HostCollectives> StateOf(ncclComm_t comm) {
  std::shared_ptr<Collectives> state;
  core::FindCollectives(comm, &library, &state);
  return std::static_pointer_cast<HostCollectives>(std::move(state));
}

// Null outside a group.
CallGroup* OpenCallGroup() {
  if (!core::JoinGroup(&library)) return nullptr;
  if (open_call_group == nullptr) open_call_group = new CallGroup;
  return open_call_group;
}

// Nothing if the call is NCCL's.
std::optional<ncclResult_t> Take(SumCall call, size_t count, ncclDataType_t nccl_type) {
  const std::optional<ElementType> type = FromNccl(nccl_type);
  if (!type || count == 0 || count > tuner::kMostPipelinedBytes || call.sum.input == 0 ||
      call.sum.output == 0)
    return std::nullopt;
  std::shared_ptr<HostCollectives> state = StateOf(call.comm);
  if (!state) return std::nullopt;
  call.sum.type = *type;
  call.sum.bytes = count * SizeOf(*type);
  const tuner::HostRange* range =
      tuner::FindRange(state->ranges, call.sum.bytes, *type == ElementType::kBfloat16);
  // After an abort, the error is NCCL's to give.
  if (range == nullptr || state->engine->is_aborted()) return std::nullopt;
  call.shape = range->shape;
  CallGroup* group = OpenCallGroup();
  if (group == nullptr) return ResultOf(state->engine->Enqueue(call.sum, call.shape, call.stream));
  group->AddSum(std::move(state), call);
  return ncclSuccess;
}

ncclResult_t MakeInTurn(ncclComm_t comm, cudaStream_t stream, NcclCall make) {
  std::shared_ptr<HostCollectives> state = StateOf(comm);
  if (CallGroup* group = OpenCallGroup()) {
    const ncclResult_t result = make();
    group->AddNcclCall(std::move(state), stream, result);
    return result;
  }
  if (!state) return make();
  Turn turn(*state->engine);
  turn.AddStream(stream);
  const absl::Status begun = turn.Begin(/*sums_beside=*/false);
  // What is wrong with a stream is for NCCL to say.
  const ncclResult_t result = make();
  const absl::Status status = begun.ok() ? turn.End() : begun;
  return result != ncclSuccess ? result : ResultOf(status);
}

}  // namespace
}  // namespace nccl_gate::allreduce

using namespace nccl_gate;

CollectivesLibrary* nccl_gate::OwnCollectives() { return &allreduce::library; }

ncclResult_t nccl_gate::OwnTurn(ncclComm_t comm, cudaStream_t stream, NcclCall make) {
  if (allreduce::HostCollectives::count == 0) return make();
  return AtBoundary(ncclSystemError, [&] { return allreduce::MakeInTurn(comm, stream, make); });
}

ncclResult_t nccl_gate::OwnAllReduce(decltype(&ncclAllReduce) nccl, const void* input, void* output,
                                     size_t count, ncclDataType_t type, ncclRedOp_t op,
                                     ncclComm_t comm, cudaStream_t stream) {
  const auto taken = AtBoundary(std::optional(ncclSystemError), [&] {
    const allreduce::AllReduce buffers = {reinterpret_cast<CUdeviceptr>(input),
                                          reinterpret_cast<CUdeviceptr>(output)};
    return op == ncclSum ? allreduce::Take({nccl, comm, stream, buffers}, count, type)
                         : std::nullopt;
  });
  if (taken) return *taken;
  return OwnTurn(comm, stream, [&] { return nccl(input, output, count, type, op, comm, stream); });
}

NCCL_GATE_EXPORT ncclResult_t ncclCommFinalize(ncclComm_t comm) {
  core::AwaitKernels(comm);
  return Forward(THIS_CALL, comm);
}

// The rest have other names here, so that they compile against any nccl.h.
NCCL_GATE_EXPORT ncclResult_t Revoke(ncclComm_t comm, int flags) __asm__("ncclCommRevoke");
ncclResult_t Revoke(ncclComm_t comm, int flags) {
  return Quickly<decltype(Revoke)>("ncclCommRevoke", __builtin_return_address(0), [&](auto revoke) {
    // NCCL knows no flag, and refuses a call that has one.
    if (flags == 0) core::Interrupt(comm);
    const ncclResult_t result = revoke(comm, flags);
    if (result != ncclSuccess) return result;
    core::Interrupt(comm);
    core::AwaitKernels(comm);
    return result;
  });
}

NCCL_GATE_EXPORT ncclResult_t Signal(int peer, int signal, int context, unsigned flags,
                                     ncclComm_t comm, cudaStream_t stream) __asm__("ncclSignal");
ncclResult_t Signal(int peer, int signal, int context, unsigned flags, ncclComm_t comm,
                    cudaStream_t stream) {
  return OwnTurn(comm, stream, [&, caller = __builtin_return_address(0)] {
    return Forward("ncclSignal", caller, peer, signal, context, flags, comm, stream);
  });
}

NCCL_GATE_EXPORT ncclResult_t Put(const void* data, size_t count, ncclDataType_t type, int peer,
                                  void* window, size_t offset, int signal, int context,
                                  unsigned flags, ncclComm_t comm,
                                  cudaStream_t stream) __asm__("ncclPutSignal");
ncclResult_t Put(const void* data, size_t count, ncclDataType_t type, int peer, void* window,
                 size_t offset, int signal, int context, unsigned flags, ncclComm_t comm,
                 cudaStream_t stream) {
  return OwnTurn(comm, stream, [&, caller = __builtin_return_address(0)] {
    return Forward("ncclPutSignal", caller, data, count, type, peer, window, offset, signal,
                   context, flags, comm, stream);
  });
}
