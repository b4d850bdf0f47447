// The NCCL calls that the gate acts on. All others resolve straight to NCCL.

#include <algorithm>
#include <span>
#include <string_view>
#include <type_traits>

#include "core/runtime/entry.h"
#include "wrapper/extension.h"
#include "wrapper/forward.h"

namespace {

using nccl_gate::FindNext;
using nccl_gate::Missing;
using nccl_gate::Next;
using nccl_gate::Quickly;
namespace extension = nccl_gate::extension;

// NCCL_SHRINK_ABORT, which nccl.h has from 2.27.
constexpr int kShrinkAborts = 1;

template <typename Argument>
Argument WithConfig(Argument argument, ncclConfig_t* replacement) {
  if constexpr (std::is_same_v<Argument, ncclConfig_t*>) {
    if (replacement != nullptr) return replacement;
  }
  return argument;
}

// The arguments must have the types of NCCL's parameters.
template <typename... Arguments>
ncclResult_t Create(const char* name, const void* caller, const nccl_gate::InitCall& init,
                    const extension::Origin& origin, Arguments... arguments) {
  const Next next = FindNext(name, caller);
  if (next.function == nullptr) return Missing(name, next);
  auto call = [&](ncclConfig_t* config) {
    if (config != nullptr && std::string_view(name) == "ncclCommInitRank") {
      const Next configured = FindNext("ncclCommInitRankConfig", caller);
      if (configured.function == nullptr) return Missing("ncclCommInitRankConfig", configured);
      return reinterpret_cast<ncclResult_t (*)(Arguments..., ncclConfig_t*)>(configured.function)(
          arguments..., config);
    }
    return reinterpret_cast<ncclResult_t (*)(Arguments...)>(next.function)(
        WithConfig(arguments, config)...);
  };
  extension::BeforeInit();
  const ncclResult_t result = ncclGateCoreCreate(
      next.nccl_address, &init,
      [](void* context, ncclConfig_t* config) {
        return (*static_cast<decltype(call)*>(context))(config);
      },
      &call);
  extension::AfterInit(caller, init, origin, result);
  return result;
}

// These make NCCL read its cuMem settings, so the gate comes first. Strict mode fails only inits.
template <typename... Arguments>
ncclResult_t AfterEntering(const char* name, const void* caller, Arguments... arguments) {
  const Next next = FindNext(name, caller);
  if (next.function == nullptr) return Missing(name, next);
  ncclGateCoreEnter(next.nccl_address, nccl_gate::WayIn::kNcclCall);
  return reinterpret_cast<ncclResult_t (*)(Arguments...)>(next.function)(arguments...);
}

uint64_t GpusOtherThan(const int* devices, int count) {
  uint64_t unused = ~uint64_t{0};
  for (int i = 0; i < std::min(count, 64); ++i) {
    const int device = devices == nullptr ? i : devices[i];
    if (device >= 0 && device < 64) unused &= ~(uint64_t{1} << device);
  }
  return unused;
}

// `end` is NCCL's call.
ncclResult_t EndGroup(bool will_run, auto end) {
  const ncclResult_t before = extension::BeforeGroupEnd(will_run);
  const ncclResult_t result = end();
  extension::AfterGroupEnd(result);
  return before != ncclSuccess && before != ncclInProgress ? before : result;
}

constexpr const char* kWrapped[] = {"ncclCommAbort",
                                    "ncclCommGetAsyncError",
                                    "ncclCommGrow",
                                    "ncclCommInitAll",
                                    "ncclCommInitRank",
                                    "ncclCommInitRankConfig",
                                    "ncclCommInitRankScalable",
                                    "ncclCommShrink",
                                    "ncclCommSplit",
                                    "ncclGetErrorString",
                                    "ncclGetUniqueId",
                                    "ncclGroupEnd",
                                    "ncclGroupSimulateEnd",
                                    "ncclGroupStart",
                                    "ncclMemAlloc",
                                    "ncclMemFree",
                                    "ncclSetEncryption"};

__attribute__((constructor)) void AnnounceWrapper() {
  const std::span<const char* const> names = extension::AddOwnCalls(kWrapped);
  ncclGateCoreWrapperLoaded(names.data(), names.size());
}

// The start of ncclEncryptionConfig_t, which nccl.h has from 2.32.
struct EncryptionConfig {
  size_t size;
  unsigned magic;
  unsigned version;
  int mode;
};

}  // namespace

NCCL_GATE_EXPORT ncclResult_t ncclCommInitRank(ncclComm_t* comm, int ranks, ncclUniqueId id,
                                               int rank) {
  return Create(THIS_CALL, {{ranks}, rank, &id, 1, comm}, {}, comm, ranks, id, rank);
}

NCCL_GATE_EXPORT ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int ranks, ncclUniqueId id,
                                                     int rank, ncclConfig_t* config) {
  return Create(THIS_CALL, {{ranks}, rank, &id, 1, comm, config}, {}, comm, ranks, id, rank,
                config);
}

NCCL_GATE_EXPORT ncclResult_t ncclCommInitRankScalable(ncclComm_t* comm, int ranks, int rank,
                                                       int id_count, ncclUniqueId* ids,
                                                       ncclConfig_t* config) {
  return Create(THIS_CALL,
                {{ranks},
                 rank,
                 ids,
                 ids == nullptr ? 0 : std::clamp(id_count, 0, std::max(ranks, 0)),
                 comm,
                 config},
                {}, comm, ranks, rank, id_count, ids, config);
}

NCCL_GATE_EXPORT ncclResult_t ncclCommInitAll(ncclComm_t* comms, int ranks, const int* devices) {
  return Create(THIS_CALL, {{ranks, true, GpusOtherThan(devices, ranks)}}, {.all = comms}, comms,
                ranks, devices);
}

NCCL_GATE_EXPORT ncclResult_t ncclCommSplit(ncclComm_t parent, int colour, int key,
                                            ncclComm_t* comm, ncclConfig_t* config) {
  return Create(THIS_CALL, {.comm = comm, .config = config, .parent = parent},
                {.is_split = true, .colour = colour}, parent, colour, key, comm, config);
}

NCCL_GATE_EXPORT ncclResult_t ncclCommShrink(ncclComm_t parent, int* excluded, int excluded_count,
                                             ncclComm_t* comm, ncclConfig_t* config, int flags) {
  if ((flags & kShrinkAborts) != 0) extension::Interrupt(parent);
  return Create(THIS_CALL, {.comm = comm, .config = config, .parent = parent}, {}, parent, excluded,
                excluded_count, comm, config, flags);
}

NCCL_GATE_EXPORT ncclResult_t ncclCommGrow(ncclComm_t parent, int ranks, const ncclUniqueId* id,
                                           int rank, ncclComm_t* comm, ncclConfig_t* config) {
  return Create(THIS_CALL, {.ranks = {ranks}, .comm = comm, .config = config, .parent = parent}, {},
                parent, ranks, id, rank, comm, config);
}

NCCL_GATE_EXPORT ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  const Next next = FindNext(THIS_CALL);
  if (next.function == nullptr) return Missing(__func__, next);
  return ncclGateCoreMakeId(next.nccl_address, __builtin_return_address(0), id,
                            reinterpret_cast<decltype(&ncclGetUniqueId)>(next.function));
}

NCCL_GATE_EXPORT ncclResult_t ncclGroupStart() {
  return Quickly<decltype(ncclGroupStart)>(THIS_CALL, [](auto start) {
    const ncclResult_t result = start();
    if (result != ncclSuccess) return result;
    ncclGateCoreGroupStarted();
    extension::AfterGroupStart();
    return result;
  });
}

NCCL_GATE_EXPORT ncclResult_t ncclGroupEnd() {
  return Quickly<decltype(ncclGroupEnd)>(THIS_CALL, [](auto end) {
    return EndGroup(true, [&] { return ncclGateCoreEndGroup(end); });
  });
}

// This and ncclSetEncryption have other names here, so that they compile against any nccl.h.
NCCL_GATE_EXPORT ncclResult_t SimulateEnd(void* estimate) __asm__("ncclGroupSimulateEnd");
ncclResult_t SimulateEnd(void* estimate) {
  return Quickly<decltype(SimulateEnd)>("ncclGroupSimulateEnd", __builtin_return_address(0),
                                        [&](auto simulate) {
                                          return EndGroup(false, [&] {
                                            const ncclResult_t result = simulate(estimate);
                                            // Or every later init of this thread would be taken for
                                            // part of a group.
                                            ncclGateCoreEndGroup([] { return ncclSuccess; });
                                            return result;
                                          });
                                        });
}

NCCL_GATE_EXPORT ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* state) {
  return Quickly<decltype(ncclCommGetAsyncError)>(THIS_CALL, [&](auto ask) {
    const ncclResult_t result = ask(comm, state);
    if (result == ncclSuccess) ncclGateCorePolled(comm, state);
    return result;
  });
}

NCCL_GATE_EXPORT ncclResult_t ncclCommAbort(ncclComm_t comm) {
  ncclGateCoreAborting(comm);
  return Quickly<decltype(ncclCommAbort)>(THIS_CALL, [&](auto abort) {
    extension::Interrupt(comm);
    extension::BeforeRelease(comm);
    const ncclResult_t result = abort(comm);
    extension::AfterRelease();
    return result;
  });
}

NCCL_GATE_EXPORT ncclResult_t SetEncryption(const void* config) __asm__("ncclSetEncryption");
ncclResult_t SetEncryption(const void* config) {
  return Quickly<decltype(SetEncryption)>(
      "ncclSetEncryption", __builtin_return_address(0), [&](auto set) {
        const ncclResult_t result = set(config);
        if (result == ncclSuccess && config != nullptr &&
            static_cast<const EncryptionConfig*>(config)->mode != 0)
          ncclGateCoreNoteEncryption();
        return result;
      });
}

NCCL_GATE_EXPORT ncclResult_t ncclMemAlloc(void** memory, size_t bytes) {
  return AfterEntering(THIS_CALL, memory, bytes);
}

NCCL_GATE_EXPORT ncclResult_t ncclMemFree(void* memory) { return AfterEntering(THIS_CALL, memory); }

NCCL_GATE_EXPORT const char* ncclGetErrorString(ncclResult_t result) {
  const Next next = FindNext(THIS_CALL);
  if (next.function == nullptr) return "no NCCL is loaded (see the nccl-gate line above)";
  if (result != ncclSuccess && result != ncclInProgress) {
    ncclGateCoreExplain(next.nccl_address, __builtin_return_address(0));
  }
  return reinterpret_cast<const char* (*)(ncclResult_t)>(next.function)(result);
}
