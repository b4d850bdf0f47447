// What vLLM and SGLang do without NCCL, what each of those paths needs, and how it is turned off.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "core/base/text.h"

namespace nccl_gate {

enum class Framework { kVllm, kSglang };
inline constexpr std::array kFrameworkNames = {"vllm", "sglang"};
inline constexpr std::array kFrameworkTitles = {"vLLM", "SGLang"};

// Their message queues are sparse rings in /dev/shm, which grow with the largest messages. Both
// have one for each tensor-parallel group; vLLM adds one for requests and one for the answers.
inline constexpr uint64_t kGroupQueueBytes = 6 * (4 * kMiB);
inline constexpr uint64_t kVllmQueueSlots = 10;
inline constexpr uint64_t kVllmRequestSlotBytes = 16 * kMiB;
inline constexpr uint64_t kVllmAnswerSlotBytes = 24 * kMiB;
inline constexpr uint64_t kVllmQueueBytes =
    kGroupQueueBytes + kVllmQueueSlots * (kVllmRequestSlotBytes + kVllmAnswerSlotBytes);

namespace need {
inline constexpr unsigned kPeerAccess = 1 << 0;
inline constexpr unsigned kIpc = 1 << 1;
inline constexpr unsigned kVirtualMemory = 1 << 2;
inline constexpr unsigned kSharedVirtualMemory = 1 << 3;
inline constexpr unsigned kMulticast = 1 << 4;
inline constexpr unsigned kMemoryPools = 1 << 5;
// Enough for a path that tries the feature and has a fallback: no crash, and no hang.
inline constexpr unsigned kVirtualMemoryReturns = 1 << 6;
inline constexpr unsigned kMulticastReturns = 1 << 7;
}  // namespace need

enum class SwitchKind { kArgument, kVariable, kCompilerPass };
inline constexpr std::array kSwitchKindNames = {"argument", "variable", "pass"};

struct FrameworkSwitch {
  Framework framework;
  SwitchKind kind;
  std::string_view name;  // As in the framework's source. Not every release has it.
  unsigned needs;
  bool on_by_default = false;        // For a variable, the installed release has the last word.
  bool is_allocator = false;         // Otherwise a collective, on which all ranks must agree.
  bool is_between_stages = false;    // Of a pipeline. The other collectives are tensor-parallel.
  std::string_view off_value = "0";  // Of a variable.

  // Whether it is the value true that turns the path off.
  constexpr bool is_negative() const { return name.find("disable_") != std::string_view::npos; }
};

namespace framework_table {

using enum Framework;
using enum SwitchKind;
using namespace need;

inline constexpr unsigned kIpcBuffers = kPeerAccess | kIpc;
inline constexpr unsigned kSymmetric = kPeerAccess | kSharedVirtualMemory;
inline constexpr unsigned kFlashInfer = kSymmetric | kMulticastReturns;

inline constexpr FrameworkSwitch kFrameworkSwitches[] = {
    // Recent releases also try symmetric memory there, and carry on if that is refused.
    {kVllm, kArgument, "disable_custom_all_reduce", kIpcBuffers | kVirtualMemoryReturns, true},
    {kVllm, kVariable, "VLLM_ALLREDUCE_USE_SYMM_MEM", kSymmetric | kMulticast},
    {kVllm, kVariable, "VLLM_ALLREDUCE_USE_FLASHINFER", kFlashInfer},
    {kVllm, kVariable, "VLLM_ALLREDUCE_USE_FLASHINFER_PCIE_IPC", kIpcBuffers},
    {kVllm, kVariable, "VLLM_USE_NCCL_SYMM_MEM", kSharedVirtualMemory},
    {kVllm, kCompilerPass, "fuse_allreduce_rms", kFlashInfer, true},
    {kVllm, kCompilerPass, "fuse_gemm_comms", kSymmetric},
    {kVllm, kCompilerPass, "enable_async_tp", kSymmetric},  // Its name in early releases.
    // Left at "auto", it shares buffers wherever the stages have NVLink.
    {.framework = kVllm,
     .kind = kVariable,
     .name = "VLLM_PP_TRANSPORT",
     .needs = kIpcBuffers,
     .is_between_stages = true,
     .off_value = "nccl"},
    {kVllm, kArgument, "enable_sleep_mode", kVirtualMemory, false, true},
    {kVllm, kArgument, "enable_cumem_allocator", kVirtualMemory, false, true},

    {kSglang, kArgument, "disable_custom_all_reduce", kIpcBuffers, true},
    // Without it, SGLang takes its earlier custom all-reduce, which needs IPC alone.
    {kSglang, kVariable, "SGLANG_OPT_USE_CUSTOM_ALL_REDUCE_V2", kSharedVirtualMemory},
    {kSglang, kVariable, "SGLANG_ENABLE_PCIE_IPC_ALLREDUCE", kIpcBuffers},
    {kSglang, kArgument, "enable_mscclpp", kIpcBuffers},
    {kSglang, kArgument, "enable_torch_symm_mem", kSymmetric | kMulticast},
    {kSglang, kArgument, "enable_symm_mem", kSharedVirtualMemory},
    {kSglang, kArgument, "enforce_disable_flashinfer_allreduce_fusion", kFlashInfer, true},
    {kSglang, kArgument, "enable_memory_saver", kVirtualMemory, false, true},
};

}  // namespace framework_table

using framework_table::kFrameworkSwitches;

}  // namespace nccl_gate
