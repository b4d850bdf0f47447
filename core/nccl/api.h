#pragma once

#include <cstddef>
#include <string>

#include "absl/status/statusor.h"
#include "core/nccl/abi.h"

namespace nccl_gate::nccl {

// X(name, parameters): the NCCL calls made by programs that run collectives themselves.
#define NCCL_GATE_NCCL_CALLS(X)                                                    \
  X(GetVersion, (int*))                                                            \
  X(GetUniqueId, (UniqueId*))                                                      \
  X(CommInitRank, (Comm*, int, UniqueId, int))                                     \
  X(CommInitRankConfig, (Comm*, int, UniqueId, int, void*))                        \
  X(CommInitAll, (Comm*, int, const int*))                                         \
  X(CommSplit, (Comm, int, int, Comm*, void*))                                     \
  X(CommGetAsyncError, (Comm, Result*))                                            \
  X(CommDestroy, (Comm))                                                           \
  X(CommAbort, (Comm))                                                             \
  X(MemAlloc, (void**, size_t))                                                    \
  X(MemFree, (void*))                                                              \
  X(GroupStart, ())                                                                \
  X(GroupEnd, ())                                                                  \
  X(AllReduce, (const void*, void*, size_t, DataType, ReduceOp, Comm, Stream))     \
  X(AllGather, (const void*, void*, size_t, DataType, Comm, Stream))               \
  X(ReduceScatter, (const void*, void*, size_t, DataType, ReduceOp, Comm, Stream)) \
  X(Reduce, (const void*, void*, size_t, DataType, ReduceOp, int, Comm, Stream))   \
  X(Broadcast, (const void*, void*, size_t, DataType, int, Comm, Stream))          \
  X(Send, (const void*, size_t, DataType, int, Comm, Stream))                      \
  X(Recv, (void*, size_t, DataType, int, Comm, Stream))

// An NCCL opened at run time. It stays loaded.
struct Api {
  // `library` is a path or a soname. As for a linked program, a preloaded definition wins.
  static absl::StatusOr<Api> Load(const std::string& library);

  // OK, or "CALL: NCCL's text for the result".
  absl::Status Check(Result result, const char* call) const;

  void* handle = nullptr;
  const char* (*GetErrorString)(Result) = nullptr;
// NOLINTNEXTLINE(bugprone-macro-parentheses): a declarator
#define NCCL_GATE_MEMBER(name, parameters) Result(*name) parameters = nullptr;
  NCCL_GATE_NCCL_CALLS(NCCL_GATE_MEMBER)
#undef NCCL_GATE_MEMBER
};

}  // namespace nccl_gate::nccl
