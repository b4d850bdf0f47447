#pragma once

#include <cstddef>

#include "core/nccl/api.h"
#include "core/nccl/driver.h"

namespace nccl_gate {

// One rank of an all-reduce whose every result can be checked. Failures throw std::runtime_error.
// It lives on the thread that made it, until its process ends.
class Rank {
 public:
  Rank(const nccl::Api& nccl, int gpu, int index, int count, size_t capacity);

  void Join(const nccl::UniqueId& id);
  void Leave();

  // Gives the first `bytes` new inputs, and spoils the outputs.
  void Refill(size_t bytes);
  // Only enqueues.
  void AllReduce(size_t bytes, size_t offset = 0) const;
  void Wait() const;
  void Verify(size_t bytes) const;
  void CheckedAllReduce(size_t bytes);
  // The mean, in microseconds.
  double TimeAllReduce(size_t bytes, int calls) const;

  void Check(nccl::Result result, const char* call) const;
  void Check(CUresult result, const char* call) const;

  const nccl::Api& nccl;
  const Driver driver;
  const int index;
  const int count;
  CUstream stream = nullptr;
  nccl::Comm comm = nullptr;
  CUdeviceptr input = 0;
  CUdeviceptr output = 0;

 private:
  float InputAt(size_t position, int rank) const;

  int round_ = 0;
};

inline void* Pointer(CUdeviceptr address) { return reinterpret_cast<void*>(address); }

template <typename T>
T ValueOrThrow(absl::StatusOr<T> result) {
  if (!result.ok()) throw std::runtime_error(std::string(result.status().message()));
  return *std::move(result);
}

}  // namespace nccl_gate
