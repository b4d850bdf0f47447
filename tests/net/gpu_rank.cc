#include "tests/net/gpu_rank.h"

namespace nccl_gate::test {
namespace {

void Require(const absl::Status& status) {
  if (!status.ok()) throw std::runtime_error(std::string(status.message()));
}

template <typename Value>
Value Require(absl::StatusOr<Value> value) {
  Require(value.status());
  return *std::move(value);
}

}  // namespace

GpuRank::GpuRank(const std::string& library, size_t buffer_bytes)
    : cuda(Require(Driver::Load())), api(Require(nccl::Api::Load(library))) {
  CUcontext context = nullptr;
  Check(cuda.cuInit(0), "cuInit");
  Check(cuda.cuDevicePrimaryCtxRetain(&context, 0), "cuDevicePrimaryCtxRetain");
  Check(cuda.cuCtxSetCurrent(context), "cuCtxSetCurrent");
  Check(cuda.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), "cuStreamCreate");
  Check(cuda.cuMemAlloc(&input, buffer_bytes), "cuMemAlloc");
  Check(cuda.cuMemAlloc(&output, buffer_bytes), "cuMemAlloc");
}

void GpuRank::Check(nccl::Result result, const char* call) const {
  Require(api.Check(result, call));
}

void GpuRank::Check(CUresult result, const char* call) const { Require(cuda.Check(result, call)); }

}  // namespace nccl_gate::test
