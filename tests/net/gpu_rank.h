#pragma once

#include <stdexcept>
#include <string>

#include "core/nccl/api.h"
#include "core/nccl/driver.h"

namespace nccl_gate::test {

// A rank on the first GPU, with a stream and two buffers. For programs that end soon after: it
// frees nothing, and every failure is an exception.
struct GpuRank {
  GpuRank(const std::string& library, size_t buffer_bytes);

  void Check(nccl::Result result, const char* call) const;
  void Check(CUresult result, const char* call) const;

  Driver cuda;
  nccl::Api api;
  CUstream stream = nullptr;
  CUdeviceptr input = 0;
  CUdeviceptr output = 0;
  nccl::Comm comm = nullptr;
};

inline void* Pointer(CUdeviceptr address) { return reinterpret_cast<void*>(address); }

}  // namespace nccl_gate::test
