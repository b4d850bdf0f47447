#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "core/base/text.h"
#include "core/facts/facts.h"
#include "core/nccl/driver.h"

namespace nccl_gate {

// What NCCL allocates at the least, and the granularity of every current GPU.
inline constexpr size_t kTrialBytes = 2 * kMiB;

// The first values are those of GpuFeature.
enum class TrialKind : int {
  kControl = kGpuFeatureCount,  // Plain memory on one GPU, in both processes.
  kKernelControl,               // The P2P trial's code, within one GPU.
  kP2p,
  kMulticast,
};

constexpr TrialKind TrialOf(GpuFeature feature) { return static_cast<TrialKind>(feature); }

struct TrialRequest {
  TrialKind kind;
  int gpu = 0;
  int other_gpu = 0;  // The far end of a link, or where the importing process works.
  bool with_context = false;
  uint64_t group = 0;  // For multicast, one bit for each GPU.

  std::vector<int> Gpus() const;
};

// Ends a trial early.
struct TrialEnded : std::exception {
  explicit TrialEnded(Outcome result) : outcome(std::move(result)) {}
  Outcome outcome;
};

// One attempt at a feature, in this process. Its steps throw TrialEnded.
struct Trial {
  const Driver& driver;
  TrialRequest request;
  int socket;  // To the process that has asked for the trial.
  int importer_socket = -1;

  // Runs `body`, and reports over `socket` how it ended.
  void Serve(const std::function<void()>& body) const;

  // Reports a call before it is made, so that a crash or a hang can be named.
  void Announce(const char* call) const;
  void Check(const char* call, CUresult result) const;

  // Makes the GPU's primary context current.
  CUcontext Enter(int gpu) const;
  // Writes a pattern that no earlier trial used, and returns it.
  uint32_t Fill(CUdeviceptr memory) const;
  void Expect(CUdeviceptr memory, uint32_t pattern) const;
  static void ExpectOnHost(const void* memory, uint32_t pattern);
};

// Calls the driver, and ends the trial if that fails.
#define TRY_CUDA(trial, call, ...) \
  ((trial).Announce(#call),        \
   (trial).Check(#call, NCCL_GATE_DRIVER_CALL((trial).driver, call)(__VA_ARGS__)))

// Plain device memory in the current context.
class DeviceBuffer {
 public:
  explicit DeviceBuffer(const Trial& trial);
  DeviceBuffer(const DeviceBuffer&) = delete;
  DeviceBuffer& operator=(const DeviceBuffer&) = delete;
  ~DeviceBuffer();

  CUdeviceptr address() const { return address_; }

 private:
  const Trial& trial_;
  CUdeviceptr address_ = 0;
};

// Runs `body`, and returns how it ended.
Outcome Attempt(const std::function<void()>& body);

}  // namespace nccl_gate
