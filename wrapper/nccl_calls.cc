// The NCCL calls that the gate acts on. All others resolve straight to NCCL.

#include "core/entry.h"
#include "wrapper/next.h"

namespace {

using nccl_gate::FindNext;
using nccl_gate::Next;
using nccl_gate::nccl::Comm;
using nccl_gate::nccl::Result;
using nccl_gate::nccl::UniqueId;

Result Missing(const char* name, const Next& next) {
  nccl_gate::ReportMissing(name, next);
  return next.nccl_address == nullptr ? Result::kSystemError : Result::kInvalidUsage;
}

// The arguments must have the types of NCCL's parameters.
template <typename... Arguments>
Result Create(const char* name, const void* caller, nccl_gate::Ranks ranks,
              Arguments... arguments) {
  const Next next = FindNext(name, caller);
  if (next.function == nullptr) return Missing(name, next);
  auto call = [&] {
    return reinterpret_cast<Result (*)(Arguments...)>(next.function)(arguments...);
  };
  return ncclGateCoreCreate(
      next.nccl_address, ranks,
      [](void* context) { return (*static_cast<decltype(call)*>(context))(); }, &call);
}

// These make NCCL read its cuMem settings, so the gate comes first. Strict mode fails only inits.
template <typename... Arguments>
Result AfterEntering(const char* name, const void* caller, Arguments... arguments) {
  const Next next = FindNext(name, caller);
  if (next.function == nullptr) return Missing(name, next);
  ncclGateCoreEnter(next.nccl_address, nccl_gate::WayIn::kWrapper);
  return reinterpret_cast<Result (*)(Arguments...)>(next.function)(arguments...);
}

}  // namespace

#define THIS_CALL __func__, __builtin_return_address(0)

NCCL_GATE_EXPORT Result ncclCommInitRank(Comm* comm, int ranks, UniqueId id, int rank) {
  return Create(THIS_CALL, {ranks}, comm, ranks, id, rank);
}

NCCL_GATE_EXPORT Result ncclCommInitRankConfig(Comm* comm, int ranks, UniqueId id, int rank,
                                               void* config) {
  return Create(THIS_CALL, {ranks}, comm, ranks, id, rank, config);
}

NCCL_GATE_EXPORT Result ncclCommInitRankScalable(Comm* comm, int ranks, int rank, int id_count,
                                                 UniqueId* ids, void* config) {
  return Create(THIS_CALL, {ranks}, comm, ranks, rank, id_count, ids, config);
}

NCCL_GATE_EXPORT Result ncclCommInitAll(Comm* comms, int ranks, const int* devices) {
  return Create(THIS_CALL, {.count = ranks, .all_in_this_process = true}, comms, ranks, devices);
}

NCCL_GATE_EXPORT Result ncclCommSplit(Comm parent, int colour, int key, Comm* comm, void* config) {
  return Create(THIS_CALL, {}, parent, colour, key, comm, config);
}

NCCL_GATE_EXPORT Result ncclCommShrink(Comm parent, int* excluded, int excluded_count, Comm* comm,
                                       void* config, int flags) {
  return Create(THIS_CALL, {}, parent, excluded, excluded_count, comm, config, flags);
}

NCCL_GATE_EXPORT Result ncclCommGrow(Comm parent, int ranks, const UniqueId* id, int rank,
                                     Comm* comm, void* config) {
  return Create(THIS_CALL, {ranks}, parent, ranks, id, rank, comm, config);
}

NCCL_GATE_EXPORT Result ncclMemAlloc(void** memory, size_t bytes) {
  return AfterEntering(THIS_CALL, memory, bytes);
}

NCCL_GATE_EXPORT Result ncclMemFree(void* memory) { return AfterEntering(THIS_CALL, memory); }

NCCL_GATE_EXPORT const char* ncclGetErrorString(Result result) {
  const Next next = FindNext(THIS_CALL);
  if (next.function == nullptr) return "no NCCL is loaded (see the nccl-gate line above)";
  if (result != Result::kSuccess && result != Result::kInProgress) {
    ncclGateCoreExplain(next.nccl_address, __builtin_return_address(0));
  }
  return reinterpret_cast<const char* (*)(Result)>(next.function)(result);
}
