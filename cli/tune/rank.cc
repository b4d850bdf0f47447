#include "cli/tune/rank.h"

#include <algorithm>
#include <chrono>

namespace nccl_gate::tune {
namespace {

constexpr int kRoot = 0;
constexpr uint32_t kNotANumber = 0x7fc00000;

// Rank r's element i is Pattern(i) + r. Sums of such small whole numbers are exact in any order,
// and the pattern does not repeat at the strides at which NCCL cuts a buffer.
float Pattern(size_t index) {
  return static_cast<float>(static_cast<uint32_t>(index) * 2654435761U >> 22);
}

bool Matches(const float* values, size_t count, size_t first_index, int factor, int addend) {
  bool matches = true;
  for (size_t i = 0; i < count; ++i) {
    matches &= values[i] ==
               Pattern(first_index + i) * static_cast<float>(factor) + static_cast<float>(addend);
  }
  return matches;
}

}  // namespace

// NOLINTNEXTLINE(bugprone-macro-parentheses): a member's name
#define RETURN_IF_FAILS(call, ...)                                                         \
  if (absl::Status status = driver_.Check(driver_.call(__VA_ARGS__), #call); !status.ok()) \
  return status

absl::Status Rank::Allocate(int device, uint64_t max_bytes) {
  host_.resize(std::max<size_t>(max_bytes / sizeof(float), count_));
  for (size_t i = 0; i < host_.size(); ++i) host_[i] = Pattern(i) + static_cast<float>(index_);
  const size_t bytes = host_.size() * sizeof(float);

  CUcontext context = nullptr;
  RETURN_IF_FAILS(cuDevicePrimaryCtxRetain, &context, device);
  RETURN_IF_FAILS(cuCtxSetCurrent, context);
  RETURN_IF_FAILS(cuStreamCreate, &stream_, CU_STREAM_NON_BLOCKING);
  RETURN_IF_FAILS(cuMemAlloc, &input_, bytes);
  RETURN_IF_FAILS(cuMemAlloc, &output_, bytes);
  RETURN_IF_FAILS(cuMemcpyHtoD, input_, host_.data(), bytes);
  return driver_.Check(driver_.cuCtxSynchronize(), "cuCtxSynchronize");
}

absl::Status Rank::Join(const nccl::UniqueId& id) {
  return nccl_.Check(nccl_.CommInitRank(&comm_, count_, id, index_), "ncclCommInitRank");
}

absl::Status Rank::Leave() { return nccl_.Check(nccl_.CommDestroy(comm_), "ncclCommDestroy"); }

size_t Rank::Elements(const Batch& batch) const {
  const bool split =
      batch.collective == Collective::kAllGather || batch.collective == Collective::kReduceScatter;
  return std::max<size_t>(batch.bytes / sizeof(float) / (split ? count_ : 1), 1);
}

size_t Rank::OutputElements(const Batch& batch) const {
  return Elements(batch) * (batch.collective == Collective::kAllGather ? count_ : 1);
}

absl::Status Rank::ClearOutput(const Batch& batch) {
  RETURN_IF_FAILS(cuMemsetD32, output_, kNotANumber, OutputElements(batch));
  return driver_.Check(driver_.cuCtxSynchronize(), "cuCtxSynchronize");
}

nccl::Result Rank::Call(const Batch& batch) {
  using nccl::kFloat32;
  using nccl::kSum;
  const auto* input = reinterpret_cast<const void*>(input_);
  auto* output = reinterpret_cast<void*>(output_);
  const size_t count = Elements(batch);
  switch (batch.collective) {
    case Collective::kBroadcast:
      return nccl_.Broadcast(input, output, count, kFloat32, kRoot, comm_, stream_);
    case Collective::kReduce:
      return nccl_.Reduce(input, output, count, kFloat32, kSum, kRoot, comm_, stream_);
    case Collective::kAllGather:
      return nccl_.AllGather(input, output, count, kFloat32, comm_, stream_);
    case Collective::kReduceScatter:
      return nccl_.ReduceScatter(input, output, count, kFloat32, kSum, comm_, stream_);
    case Collective::kAllReduce:
      return nccl_.AllReduce(input, output, count, kFloat32, kSum, comm_, stream_);
  }
  return nccl::kInvalidArgument;
}

absl::Status Rank::RunCalls(const Batch& batch, int calls) {
  for (int i = 0; i < calls; ++i) {
    const nccl::Result result = Call(batch);
    if (result != nccl::kSuccess) return nccl_.Check(result, Name(batch.collective).data());
  }
  return driver_.Check(driver_.cuStreamSynchronize(stream_), "cuStreamSynchronize");
}

absl::StatusOr<double> Rank::Run(const Batch& batch) {
  // The first call connects what is not connected yet, and lines the ranks up.
  if (absl::Status status = RunCalls(batch, 1); !status.ok()) return status;
  const auto start = std::chrono::steady_clock::now();
  if (absl::Status status = RunCalls(batch, batch.calls); !status.ok()) return status;
  const std::chrono::duration<double, std::micro> elapsed =
      std::chrono::steady_clock::now() - start;
  return elapsed.count() / batch.calls;
}

absl::StatusOr<bool> Rank::OutputIsCorrect(const Batch& batch) {
  RETURN_IF_FAILS(cuMemcpyDtoH, host_.data(), output_, OutputElements(batch) * sizeof(float));
  const size_t count = Elements(batch);
  const int sum_of_ranks = count_ * (count_ - 1) / 2;
  switch (batch.collective) {
    case Collective::kBroadcast:
      return Matches(host_.data(), count, 0, 1, kRoot);
    case Collective::kReduce:
      return index_ != kRoot || Matches(host_.data(), count, 0, count_, sum_of_ranks);
    case Collective::kAllGather:
      for (int rank = 0; rank < count_; ++rank) {
        if (!Matches(&host_[rank * count], count, 0, 1, rank)) return false;
      }
      return true;
    case Collective::kReduceScatter:
      return Matches(host_.data(), count, index_ * count, count_, sum_of_ranks);
    case Collective::kAllReduce:
      return Matches(host_.data(), count, 0, count_, sum_of_ranks);
  }
  return false;
}

}  // namespace nccl_gate::tune
