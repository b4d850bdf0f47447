#include "cli/doctor/rank.h"

#include <chrono>
#include <stdexcept>
#include <vector>

#include "absl/strings/str_cat.h"

namespace nccl_gate {
namespace {

void ThrowIfFailed(const absl::Status& status) {
  if (!status.ok()) throw std::runtime_error(std::string(status.message()));
}

}  // namespace

Rank::Rank(const nccl::Api& api, int gpu, int rank, int ranks, size_t capacity)
    : nccl(api), driver(ValueOrThrow(Driver::Load())), index(rank), count(ranks) {
  CUcontext context = nullptr;
  Check(driver.cuInit(0), "cuInit");
  Check(driver.cuDevicePrimaryCtxRetain(&context, gpu), "cuDevicePrimaryCtxRetain");
  Check(driver.cuCtxSetCurrent(context), "cuCtxSetCurrent");
  Check(driver.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), "cuStreamCreate");
  Check(driver.cuMemAlloc(&input, capacity), "cuMemAlloc");
  Check(driver.cuMemAlloc(&output, capacity), "cuMemAlloc");
}

void Rank::Check(nccl::Result result, const char* call) const {
  ThrowIfFailed(nccl.Check(result, call));
}

void Rank::Check(CUresult result, const char* call) const {
  ThrowIfFailed(driver.Check(result, call));
}

void Rank::Join(const nccl::UniqueId& id) {
  Check(nccl.CommInitRank(&comm, count, id, index), "ncclCommInitRank");
}

void Rank::Leave() { Check(nccl.CommDestroy(std::exchange(comm, nullptr)), "ncclCommDestroy"); }

// Small whole numbers, so that sums are exact in any order.
float Rank::InputAt(size_t position, int rank) const {
  return static_cast<float>((position + round_) % 1021 + rank);
}

void Rank::Refill(size_t bytes) {
  ++round_;
  std::vector<float> values(bytes / sizeof(float));
  for (size_t i = 0; i < values.size(); ++i) values[i] = InputAt(i, index);
  Check(driver.cuMemcpyHtoD(input, values.data(), bytes), "cuMemcpyHtoD");
  Check(driver.cuMemsetD32(output, ~0U, values.size()), "cuMemsetD32");
  Check(driver.cuStreamSynchronize(nullptr), "cuStreamSynchronize");
}

void Rank::AllReduce(size_t bytes, size_t offset) const {
  Check(nccl.AllReduce(Pointer(input + offset), Pointer(output + offset), bytes / sizeof(float),
                       nccl::kFloat32, nccl::kSum, comm, stream),
        "ncclAllReduce");
}

void Rank::Wait() const { Check(driver.cuStreamSynchronize(stream), "cuStreamSynchronize"); }

void Rank::Verify(size_t bytes) const {
  std::vector<float> sums(bytes / sizeof(float));
  Check(driver.cuMemcpyDtoH(sums.data(), output, bytes), "cuMemcpyDtoH");
  for (size_t i = 0; i < sums.size(); ++i) {
    float expected = 0;
    for (int rank = 0; rank < count; ++rank) expected += InputAt(i, rank);
    if (sums[i] != expected) {
      throw std::runtime_error(
          absl::StrCat("wrong sum at element ", i, ": ", sums[i], " instead of ", expected));
    }
  }
}

void Rank::CheckedAllReduce(size_t bytes) {
  Refill(bytes);
  AllReduce(bytes);
  Wait();
  Verify(bytes);
}

double Rank::TimeAllReduce(size_t bytes, int calls) const {
  // The first call also lines the ranks up.
  AllReduce(bytes);
  Wait();
  const auto start = std::chrono::steady_clock::now();
  for (int call = 0; call < calls; ++call) AllReduce(bytes);
  Wait();
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start)
             .count() /
         calls;
}

}  // namespace nccl_gate
