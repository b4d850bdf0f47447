// An NCCL for ranks that are threads, on host memory. It asks its tuner and computes the result.
// TREE_FAULT=wrong, hang or crash makes the tree algorithm fail that way.

#include <dlfcn.h>
#include <unistd.h>

#include <barrier>
#include <csignal>
#include <cstdlib>
#include <memory>
#include <mutex>
#include <string_view>
#include <vector>

#include "core/base/boundary.h"
#include "tests/tuner/tuner_host.h"

using nccl_gate::nccl::kSuccess;
using nccl_gate::nccl::Result;
using nccl_gate::tuner::Collective;

struct ncclComm {
  size_t rank;
  size_t size;
  nccl_gate::test::TunerHost tuner;
};

namespace {

std::unique_ptr<std::barrier<>> barrier;
std::vector<const float*> inputs;

float Sum(size_t index) {
  float sum = 0;
  for (const float* input : inputs) sum += input[index];
  return sum;
}

// Whether the result is to be wrong.
bool InjectFault(const ncclComm& comm, Collective collective, size_t count) {
  constexpr nccl_gate::test::Costs kCosts = {-1, -1, 30, 20, -1, 22, -1, -1, -1, -1, -1,
                                             -1, -1, -1, -1, -1, -1, -1, -1, -1, -1};
  const auto choice =
      comm.tuner.Ask({static_cast<int>(collective), count * sizeof(float), 1, 0}, kCosts).choice;
  const char* fault = std::getenv("TREE_FAULT");
  if (fault == nullptr || choice->algorithm != nccl_gate::tuner::Algorithm::kTree) return false;
  if (std::string_view(fault) == "hang") pause();
  if (std::string_view(fault) == "crash") raise(SIGKILL);
  return comm.rank == 1;
}

template <typename Element>
Result Run(const ncclComm& comm, Collective collective, const float* input, float* output,
           size_t count, Element element) {
  const bool wrong = InjectFault(comm, collective, count);
  inputs[comm.rank] = input;
  barrier->arrive_and_wait();
  // Wrong by leaving the last element as it was, which is right unless it has been cleared.
  for (size_t i = 0; i + (wrong ? 1 : 0) < count; ++i) output[i] = element(i);
  barrier->arrive_and_wait();
  return kSuccess;
}

}  // namespace

// By this the gate knows the file for an NCCL.
NCCL_GATE_EXPORT const char ncclBanner[] = "NCCL version 2.30.7+cuda13.0";

NCCL_GATE_EXPORT Result ncclGetVersion(int* version) {
  *version = nccl_gate::nccl::Version(2, 30, 7);
  return kSuccess;
}

NCCL_GATE_EXPORT const char* ncclGetErrorString(Result) { return "invalid usage"; }
NCCL_GATE_EXPORT Result ncclGetUniqueId(nccl_gate::nccl::UniqueId*) { return kSuccess; }

NCCL_GATE_EXPORT Result ncclCommInitRank(ncclComm** comm, int size, nccl_gate::nccl::UniqueId,
                                         int rank) {
  static std::once_flag once;
  std::call_once(once, [&] {
    barrier = std::make_unique<std::barrier<>>(size);
    inputs.resize(size);
  });
  void* tuner = dlopen(std::getenv("NCCL_TUNER_PLUGIN"), RTLD_NOW);
  *comm = new ncclComm{static_cast<size_t>(rank), inputs.size(), {tuner, 6, inputs.size(), 1}};
  return kSuccess;
}

NCCL_GATE_EXPORT Result ncclCommDestroy(ncclComm* comm) {
  delete comm;
  return kSuccess;
}

NCCL_GATE_EXPORT Result ncclAllReduce(const float* input, float* output, size_t count, int, int,
                                      ncclComm* comm, void*) {
  return Run(*comm, Collective::kAllReduce, input, output, count, Sum);
}

NCCL_GATE_EXPORT Result ncclReduce(const float* input, float* output, size_t count, int, int,
                                   int root, ncclComm* comm, void*) {
  const bool is_root = comm->rank == static_cast<size_t>(root);
  return Run(*comm, Collective::kReduce, input, output, is_root ? count : 0, Sum);
}

NCCL_GATE_EXPORT Result ncclBroadcast(const float* input, float* output, size_t count, int,
                                      int root, ncclComm* comm, void*) {
  return Run(*comm, Collective::kBroadcast, input, output, count,
             [&](size_t i) { return inputs[root][i]; });
}

NCCL_GATE_EXPORT Result ncclAllGather(const float* input, float* output, size_t count, int,
                                      ncclComm* comm, void*) {
  return Run(*comm, Collective::kAllGather, input, output, count * comm->size,
             [&](size_t i) { return inputs[i / count][i % count]; });
}

NCCL_GATE_EXPORT Result ncclReduceScatter(const float* input, float* output, size_t count, int, int,
                                          ncclComm* comm, void*) {
  return Run(*comm, Collective::kReduceScatter, input, output, count,
             [&](size_t i) { return Sum(comm->rank * count + i); });
}

#define REFUSED(name) \
  NCCL_GATE_EXPORT Result nccl##name() { return nccl_gate::nccl::kInvalidUsage; }
REFUSED(CommInitRankConfig)
REFUSED(CommInitAll)
REFUSED(CommSplit)
REFUSED(CommGetAsyncError)
REFUSED(CommAbort)
REFUSED(MemAlloc)
REFUSED(MemFree)
REFUSED(GroupStart)
REFUSED(GroupEnd)
REFUSED(Send)
REFUSED(Recv)
