// The calls that this library defines beyond the wrapper's, and what it does about the wrapper's.
//
// Whether a sum is ours depends only on what its ranks share: the communicator, the count, the type
// and the operator. Being in a group does not count, since one rank may use a group where another
// does not. Several of one communicator in a group go to NCCL, which fuses them.

#include <algorithm>
#include <vector>

#include "absl/strings/str_cat.h"
#include "collectives/library/adoption.h"
#include "collectives/library/communicators.h"
#include "wrapper/extension.h"
#include "wrapper/forward.h"

namespace nccl_gate::allreduce {
namespace {

constexpr const char* kOwnCalls[] = {"ncclAllReduce", "ncclCommDestroy", "ncclCommRevoke"};

struct Call {
  decltype(&ncclAllReduce) nccl;
  ncclComm_t comm;
  std::shared_ptr<Communicator> communicator;
  AllReduce sum;
  tuner::HostShape shape;
  cudaStream_t stream;

  ncclResult_t Launch() const {
    const absl::Status status = communicator->engine->Enqueue(sum, shape, stream);
    if (status.ok()) return ncclSuccess;
    ncclGateCoreLog(absl::StrCat("the host all-reduce failed: ", status.message()).c_str());
    return ncclUnhandledCudaError;
  }

  ncclResult_t PassOn() const {
    return nccl(reinterpret_cast<const void*>(sum.input), reinterpret_cast<void*>(sum.output),
                sum.bytes / SizeOf(sum.type), ToNccl(sum.type), ncclSum, comm, stream);
  }
};

// What waits for the end of the thread's outermost group.
struct Group {
  std::vector<Call> calls;
  std::vector<Newcomer> newcomers;
  bool has_released = false;
};

// Plain data, since a program may destroy its communicators while its thread ends.
struct ThreadState {
  int group_depth;
  int init_depth;  // NCCL, and libraries between it and this one, make one init through another.
  Group* group;
};
thread_local ThreadState this_thread;

Group& OpenGroup() {
  if (this_thread.group == nullptr) this_thread.group = new Group;
  return *this_thread.group;
}

// Nothing if the sum is NCCL's.
std::optional<ncclResult_t> Take(Call call, size_t count, ncclDataType_t nccl_type) {
  const std::optional<ElementType> type = FromNccl(nccl_type);
  if (!type || count == 0 || count > tuner::kMostHostBytes || call.sum.input == 0 ||
      call.sum.output == 0)
    return std::nullopt;
  call.communicator = Find(call.comm);
  if (!call.communicator) return std::nullopt;
  call.sum.type = *type;
  call.sum.bytes = count * SizeOf(*type);
  const tuner::HostRange* range = tuner::FindRange(call.communicator->ranges, call.sum.bytes);
  // After an abort, the error is NCCL's to give.
  if (range == nullptr || call.communicator->engine->is_aborted()) return std::nullopt;
  call.shape = range->shape;
  if (this_thread.group_depth == 0) return call.Launch();
  OpenGroup().calls.push_back(std::move(call));
  return ncclSuccess;
}

ncclResult_t Dispatch(const std::vector<Call>& calls, bool will_run) {
  ncclResult_t result = ncclSuccess;
  for (const Call& call : calls) {
    const auto has_company = [&](const Call& other) {
      return &other != &call && other.comm == call.comm;
    };
    const bool is_ours = will_run && std::none_of(calls.begin(), calls.end(), has_company);
    const ncclResult_t own = is_ours ? call.Launch() : call.PassOn();
    if (result == ncclSuccess) result = own;
  }
  return result;
}

}  // namespace
}  // namespace nccl_gate::allreduce

namespace nccl_gate::extension {

using namespace allreduce;

std::span<const char* const> AddOwnCalls(std::span<const char* const> wrapped) {
  // The core knows the library by the address of this list.
  static const char* names[32];
  const auto end = std::copy(std::begin(kOwnCalls), std::end(kOwnCalls),
                             std::copy(wrapped.begin(), wrapped.end(), names));
  return {names, end};
}

void BeforeInit() { ++this_thread.init_depth; }

void AfterInit(const void* caller, const InitCall& call, const Origin& origin,
               ncclResult_t result) {
  if (--this_thread.init_depth > 0 || result != ncclSuccess) return;
  AtBoundary([&] {
    std::vector<Newcomer> newcomers = NewcomersOf(caller, call, origin);
    if (this_thread.group_depth == 0) return Adopt(newcomers);
    for (Newcomer& newcomer : newcomers) OpenGroup().newcomers.push_back(std::move(newcomer));
  });
}

void AfterGroupStart() { ++this_thread.group_depth; }

ncclResult_t BeforeGroupEnd(bool will_run) {
  if (this_thread.group_depth != 1 || this_thread.group == nullptr) return ncclSuccess;
  return AtBoundary(ncclSystemError, [&] {
    if (!will_run) this_thread.group->newcomers.clear();
    // In the group still, so that a library behind this one sees them as the program made them.
    return Dispatch(std::exchange(this_thread.group->calls, {}), will_run);
  });
}

void AfterGroupEnd(ncclResult_t result) {
  if (this_thread.group_depth == 0) return;
  if (--this_thread.group_depth > 0) return;
  const std::unique_ptr<Group> group(std::exchange(this_thread.group, nullptr));
  if (!group) return;
  AtBoundary([&] {
    if (group->has_released) ReleaseRetired();
    if (result == ncclSuccess) Adopt(group->newcomers);
  });
}

void Interrupt(ncclComm_t comm) {
  AtBoundary([&] { AbortKernels(comm); });
}

void BeforeRelease(ncclComm_t comm) {
  AtBoundary([&] { Retire(comm); });
}

// Programs abort several communicators in one group, because freeing waits for the kernels of all.
void AfterRelease() {
  AtBoundary([] {
    if (this_thread.group_depth == 0) return ReleaseRetired();
    OpenGroup().has_released = true;
  });
}

bool TakesAllReduce(ncclComm_t comm) {
  return AtBoundary(false, [&] {
    const std::shared_ptr<Communicator> communicator = Find(comm);
    return communicator && communicator->engine;
  });
}

}  // namespace nccl_gate::extension

using namespace nccl_gate;

NCCL_GATE_EXPORT ncclResult_t ncclAllReduce(const void* input, void* output, size_t count,
                                            ncclDataType_t type, ncclRedOp_t op, ncclComm_t comm,
                                            cudaStream_t stream) {
  return Quickly<decltype(ncclAllReduce)>(THIS_CALL, [&](auto nccl) {
    const auto taken = AtBoundary(std::optional(ncclSystemError), [&] {
      const allreduce::AllReduce buffers = {reinterpret_cast<CUdeviceptr>(input),
                                            reinterpret_cast<CUdeviceptr>(output)};
      return op == ncclSum ? allreduce::Take({nccl, comm, {}, buffers, {}, stream}, count, type)
                           : std::nullopt;
    });
    return taken ? *taken : nccl(input, output, count, type, op, comm, stream);
  });
}

NCCL_GATE_EXPORT ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  return Quickly<decltype(ncclCommDestroy)>(THIS_CALL, [&](auto destroy) {
    extension::BeforeRelease(comm);
    const ncclResult_t result = destroy(comm);
    extension::AfterRelease();
    return result;
  });
}

// Under another name here, so that it compiles against any nccl.h.
NCCL_GATE_EXPORT ncclResult_t Revoke(ncclComm_t comm, int flags) __asm__("ncclCommRevoke");
ncclResult_t Revoke(ncclComm_t comm, int flags) {
  return Quickly<decltype(Revoke)>("ncclCommRevoke", __builtin_return_address(0), [&](auto revoke) {
    extension::Interrupt(comm);
    return revoke(comm, flags);
  });
}
