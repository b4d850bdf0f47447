#include "core/probe/helper/trial.h"

#include <bit>
#include <cstring>
#include <vector>

#include "core/base/process.h"
#include "core/probe/helper/wire.h"
#include "core/probe/inventory.h"

namespace nccl_gate {
namespace {

constexpr size_t kWords = kTrialBytes / sizeof(uint32_t);

// These say how the machine is doing just now, not what it supports.
bool IsTransient(TrialKind kind, std::string_view call, CUresult result) {
  if (result == CUDA_ERROR_OUT_OF_MEMORY) {
    // For multicast it means that the switch has no slot left, and for host memory that the NUMA
    // node gives none.
    return !call.starts_with("cuMulticast") &&
           !(kind == TrialOf(kHostMemory) && call == "cuMemCreate");
  }
  return result == CUDA_ERROR_DEVICE_UNAVAILABLE || result == CUDA_ERROR_TOO_MANY_PEERS ||
         (result >= CUDA_ERROR_MPS_CONNECTION_FAILED && result <= CUDA_ERROR_MPS_CLIENT_TERMINATED);
}

}  // namespace

std::vector<int> TrialRequest::Gpus() const {
  if (group == 0) return {gpu, other_gpu};
  std::vector<int> gpus;
  for (uint64_t rest = group; rest != 0; rest &= rest - 1) gpus.push_back(std::countr_zero(rest));
  return gpus;
}

void Trial::Serve(const std::function<void()>& body) const {
  SendValue(socket, Progress::Finished(Attempt(body)));
}

void Trial::Announce(const char* call) const { SendValue(socket, Progress::Calling(call)); }

void Trial::Check(const char* call, CUresult result) const {
  if (result == CUDA_SUCCESS) return;
  Outcome outcome = Refusal(driver, call, result);
  if (IsTransient(request.kind, call, result)) outcome.state = State::kUnknown;
  throw TrialEnded(outcome);
}

CUcontext Trial::Enter(int gpu) const {
  CUcontext context = nullptr;
  TRY_CUDA(*this, cuDevicePrimaryCtxRetain, &context, gpu);
  TRY_CUDA(*this, cuCtxSetCurrent, context);
  return context;
}

uint32_t Trial::Fill(CUdeviceptr memory) const {
  const uint32_t pattern =
      static_cast<uint32_t>(Clock::now().time_since_epoch().count()) | 0x01010101U;
  TRY_CUDA(*this, cuMemsetD32, memory, pattern, kWords);
  TRY_CUDA(*this, cuCtxSynchronize);
  return pattern;
}

void Trial::Expect(CUdeviceptr memory, uint32_t pattern) const {
  std::vector<uint32_t> words(kWords);
  TRY_CUDA(*this, cuMemcpyDtoH, words.data(), memory, kTrialBytes);
  ExpectOnHost(words.data(), pattern);
}

void Trial::ExpectOnHost(const void* memory, uint32_t pattern) {
  const auto* words = static_cast<const uint32_t*>(memory);
  // Each word against the next.
  if (words[0] != pattern || std::memcmp(words, words + 1, kTrialBytes - sizeof pattern) != 0) {
    throw TrialEnded({State::kBroken, Failure::kWrongBytes});
  }
}

DeviceBuffer::DeviceBuffer(const Trial& trial) : trial_(trial) {
  TRY_CUDA(trial, cuMemAlloc, &address_, kTrialBytes);
}

DeviceBuffer::~DeviceBuffer() { trial_.driver.cuMemFree(address_); }

Outcome Attempt(const std::function<void()>& body) {
  try {
    body();
    return Outcome::Works();
  } catch (const TrialEnded& ended) {
    return ended.outcome;
  }
}

}  // namespace nccl_gate
