#include "core/diagnosis/signatures.h"

#include <algorithm>

namespace nccl_gate {
namespace {

using enum Cause;
using enum Certainty;
using enum Site;

// NCCL writes "Cuda failure 'TEXT'" for the runtime, "Cuda failure CODE 'TEXT'" for the driver.
constexpr std::string_view kCuda = "Cuda failure";

constexpr Signature kSignatures[] = {
    // These say the same wherever they stand.
    {kDriverTooOld, kCertain, kAnywhere,
     "driver version is insufficient|compiled with an unsupported toolchain|"
     "NVIDIA driver on your system is too old"},
    {kNoDriver, kCertain, kAnywhere,
     "no CUDA-capable device is detected|driver is a stub library|Found no NVIDIA driver"},
    {kLibraryUnfit, kCertain, kAnywhere, kCuda,
     "named symbol not found|no kernel image is available|invalid device function"},
    {kLibraryUnfit, kCertain, kAnywhere, "exceeds device/fn maxSharedMem"},
    {kShmTooSmall, kCertain, kAnywhere,
     "failed to extend /dev/shm|creating shared memory segment|posix_fallocate failed",
     "No space left on device"},
    // Early releases leave the reason out.
    {kShmTooSmall, kCertain, kAnywhere, "failed to extend /dev/shm", {}, "bytes, error"},
    {kShmTooSmall, kCertain, kAnywhere, "failed to create shared memory file",
     "No space left on device|Read-only file system|Permission denied"},
    // One rank sent a cuMem handle, and the other took it for a file name.
    {kCumemHostBroken, kCertain, kAnywhere, "attaching to shared memory segment", "(size 0)"},
    {kIpcBroken, kCertain, kAnywhere, "cudaIpcGetMemHandle failed", {}, "out of memory|illegal"},
    {kP2pBroken, kCertain, kAnywhere, "P2P is disabled between NVLINK connected"},
    {kMulticastBroken, kCertain, kAnywhere,
     "Failed to bind NVLink SHARP|Failed to bind multicast memory"},
    {kFabricUnavailable, kCertain, kAnywhere,
     "is available but not working on this system|is available but not supported on this system"},
    {kPeerGpuHidden, kCertain, kAnywhere, "nvmlDeviceGetHandleByPciBusId() failed", "Not Found"},
    {kNvmlBroken, kCertain, kAnywhere, "Failed to open libnvidia-ml"},
    {kNvmlBroken, kCertain, kAnywhere,
     "nvmlInit|nvmlDeviceGetCount|nvmlDeviceGetHandleByIndex|nvmlDeviceGetP2PStatus|"
     "nvmlDeviceGetCudaComputeCapability",
     ") failed: "},
    {kDuplicateGpu, kCertain, kAnywhere,
     "Duplicate GPU detected|Multiple Ranks are using the same GPU"},
    {kMemlockLow, kCertain, kAnywhere,
     "Call to ibv_reg_mr|Call to ibv_create_cq|Call to ibv_create_qp", "Cannot allocate memory"},
    {kBadInterface, kCertain, kAnywhere,
     "no socket interface found|No usable listening interface|Socket : no interface found"},
    {kBadInterface, kCertain, kAnywhere, "Connect: Connect to|Connect: connect to|PollConnect to",
     "No route to host|Network is unreachable"},
    {kVllmSymmMemGraph, kCertain, kAnywhere, "graph_pool_id is not set"},

    // These need the line that failed. A full GPU and an earlier kernel's fault show at the same
    // lines, so each names its errors.
    {kNoMemoryPools, kCertain, kPools, kCuda, "operation not supported"},
    {kVmmBroken, kCertain, kDeviceCuMem, kCuda, "operation not supported|unknown error"},
    {kCumemHostBroken, kCertain, kHostCuMem, kCuda,
     "operation not supported|unknown error|invalid argument|invalid device ordinal|"
     "peer access is not supported"},
    {kShmUnpinnable, kCertain, kPinning, kCuda,
     "operation not supported|invalid argument|out of memory|unknown error|OS call failed"},
    {kIpcBroken, kCertain, kLegacyIpc, kCuda,
     "operation not supported|invalid resource handle|invalid device context|unknown error|"
     "mapping of buffer object failed|OS call failed"},
    {kMulticastBroken, kCertain, kMulticastCall, kCuda,
     "invalid argument|out of memory|in the present state|system not yet initialized|"
     "operation not supported|operation not permitted|unknown error"},
    {kMulticastBroken, kCertain, kNvls, kCuda,
     "invalid argument|in the present state|system not yet initialized"},

    {kLibraryUnfit, kLikely, kKernelSetup, kCuda, "invalid argument", {}, 22703},
    {kFabricUnavailable, kLikely, kDeviceCuMem, kCuda, "operation not permitted"},
    {kP2pBroken, kLikely, kPeerAccess, kCuda, "peer access is not supported"},
    {kP2pBroken, kLikely, kAnywhere, "failed to peer with device", {}, "out of memory|illegal"},
    {kP2pBroken, kLikely, kAnywhere, "AMD-Vi: Event logged [IO_PAGE_FAULT", "nvidia"},
    {kShmTooSmall, kLikely, kAnywhere, "creating shared memory segment", {}, "), error"},
    {kBadInterface, kLikely, kAnywhere, "Connect: Connect to|Connect: connect to|PollConnect to",
     "Connection timed out|Software caused connection abort"},
    {kNoDriver, kLikely, kAnywhere,
     "libcuda.so.1: cannot open shared object|No CUDA GPUs are available"},
    {kNvmlBroken, kLikely, kAnywhere, "Failed to initialize NVML"},
    // These two crash without a warning, so the evidence is a frame of a backtrace.
    {kCumemHostBroken, kLikely, kAnywhere, "ncclCuMemHostEnable", {}, "(ncclCuMemHostEnable)"},
    {kStackUnlimited, kLikely, kAnywhere, "ncclTopoSearchRec", {}, "(ncclTopoSearchRec", 22800},
};

bool HasAny(std::string_view text, std::string_view phrases) {
  while (!phrases.empty()) {
    const std::string_view phrase = phrases.substr(0, phrases.find('|'));
    if (text.find(phrase) != std::string_view::npos) return true;
    phrases.remove_prefix(std::min(phrase.size() + 1, phrases.size()));
  }
  return false;
}

}  // namespace

bool Signature::MatchesText(std::string_view text) const {
  return HasAny(text, key) && (detail.empty() || HasAny(text, detail)) && !HasAny(text, unless);
}

std::span<const Signature> Signatures() { return kSignatures; }

std::optional<Cause> CauseOfWarning(std::string_view warning) {
  for (const Signature& signature : kSignatures) {
    if (signature.site == kAnywhere && signature.certainty == kCertain &&
        signature.MatchesText(warning)) {
      return signature.cause;
    }
  }
  return std::nullopt;
}

}  // namespace nccl_gate
