// The few NCCL types that the gate needs. They are the same in every supported release, and
// declaring them here spares the libraries nccl.h, which pulls in the CUDA runtime's headers.
#pragma once

struct ncclComm;
struct CUstream_st;

namespace nccl_gate::nccl {

enum Result : int {
  kSuccess = 0,
  kUnhandledCudaError = 1,
  kSystemError = 2,
  kInternalError = 3,
  kInvalidArgument = 4,
  kInvalidUsage = 5,
  kRemoteError = 6,
  kInProgress = 7,
};

enum DataType : int { kInt8 = 0, kInt32 = 2, kFloat32 = 7 };
enum ReduceOp : int { kSum = 0 };
enum LogLevel : int { kLogWarn = 2, kLogInfo = 3 };

using Comm = ncclComm*;
using Stream = CUstream_st*;
using Logger = void (*)(LogLevel level, unsigned long subsystems, const char* file, int line,
                        const char* format, ...);

struct UniqueId {
  char bytes[128];
};

inline constexpr const char* kSoname = "libnccl.so.2";

constexpr int Version(int major, int minor, int patch = 0) {
  return major * 10000 + minor * 100 + patch;
}

inline constexpr int kOldestSupported = Version(2, 21);

}  // namespace nccl_gate::nccl
