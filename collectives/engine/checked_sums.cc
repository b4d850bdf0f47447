#include "collectives/engine/checked_sums.h"

#include <algorithm>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "collectives/engine/waiting.h"
#include "collectives/kernels/samples.h"

namespace nccl_gate::allreduce {
namespace {

// Room for a buffer's skew, for rounding up, and for a write past its end to show.
constexpr size_t kGap = 3 * kLaneBytes;
constexpr std::byte kUntouched{0xA5};

template <ElementType kType>
void WriteSamples(unsigned seed, int rank, int ranks, size_t elements, std::byte* input,
                  std::byte* sum) {
  constexpr SampleFormat kFormat = SampleFormatOf(static_cast<unsigned>(kType));
  for (unsigned i = 0; i < elements; ++i) {
    const unsigned own = SampleInput(kFormat, seed, rank, i);
    const unsigned all = SampleSum(kFormat, seed, ranks, i);
    std::memcpy(input + i * SizeOf(kType), &own, SizeOf(kType));
    std::memcpy(sum + i * SizeOf(kType), &all, SizeOf(kType));
  }
}

constexpr std::array kSampleWriters = {WriteSamples<ElementType::kFloat>,
                                       WriteSamples<ElementType::kHalf>,
                                       WriteSamples<ElementType::kBfloat16>};

}  // namespace

CheckedSums::~CheckedSums() {
  if (arena_ != 0) driver_.cuMemFree(arena_);
  if (stream_ != nullptr) NCCL_GATE_DRIVER_CALL(driver_, cuStreamDestroy)(stream_);
}

absl::Status CheckedSums::Allocate(size_t bytes, size_t cases) {
  arena_bytes_ = 2 * (bytes + cases * kGap);
  absl::Status status =
      NCCL_GATE_CHECKED(driver_, cuStreamCreate, &stream_, CU_STREAM_NON_BLOCKING);
  return status.ok() ? NCCL_GATE_CHECKED(driver_, cuMemAlloc, &arena_, arena_bytes_) : status;
}

absl::Status CheckedSums::Fill(std::span<const Case> cases, unsigned seed) {
  size_t used = 0;
  const auto place = [&](const Case& of) {
    const size_t start = used + of.skew * SizeOf(of.type) % kLaneBytes;
    used += (of.elements * SizeOf(of.type) + kGap) / kLaneBytes * kLaneBytes;
    return arena_ + start;
  };
  sums_.clear();
  for (const Case& one : cases) {
    const CUdeviceptr input = place(one);
    sums_.push_back(
        {input, one.is_in_place ? input : place(one), one.elements * SizeOf(one.type), one.type});
  }
  if (used > arena_bytes_) return absl::InvalidArgumentError("the check has too little room");

  image_.assign(used, kUntouched);
  expected_.assign(used, kUntouched);
  for (const AllReduce& sum : sums_) {
    std::byte* input = &image_[sum.input - arena_];
    kSampleWriters[static_cast<int>(sum.type)](seed++, rank_, ranks_, sum.bytes / SizeOf(sum.type),
                                               input, &expected_[sum.output - arena_]);
    if (sum.input != sum.output) std::memcpy(&expected_[sum.input - arena_], input, sum.bytes);
  }
  absl::Status status =
      NCCL_GATE_CHECKED(driver_, cuMemcpyHtoDAsync, arena_, image_.data(), used, stream_);
  return status.ok() ? AwaitStream(driver_, stream_) : status;
}

absl::Status CheckedSums::Verify() {
  absl::Status status =
      NCCL_GATE_CHECKED(driver_, cuMemcpyDtoHAsync, image_.data(), arena_, image_.size(), stream_);
  if (status.ok()) status = AwaitStream(driver_, stream_);
  if (!status.ok() || std::memcmp(image_.data(), expected_.data(), image_.size()) == 0)
    return status;
  const CUdeviceptr wrong =
      arena_ + (std::ranges::mismatch(image_, expected_).in1 - image_.begin());
  for (const AllReduce& sum : sums_) {
    if (wrong < sum.output || wrong >= sum.output + sum.bytes) continue;
    const size_t width = SizeOf(sum.type);
    return absl::DataLossError(
        absl::StrCat("element ", (wrong - sum.output) / width, " of ", sum.bytes / width,
                     " in a sum of ", kElementTypeNames[static_cast<int>(sum.type)], " was wrong"));
  }
  return absl::DataLossError("memory outside the results was changed");
}

}  // namespace nccl_gate::allreduce
