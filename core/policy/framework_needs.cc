#include "core/policy/framework_needs.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "core/policy/framework_switches.h"

namespace nccl_gate {
namespace {

bool IsAmong(const std::vector<int>& gpus, int index) {
  return gpus.empty() || std::ranges::count(gpus, index) != 0;
}

std::optional<Lack> LackOfGpu(const Gpu& gpu, int index, unsigned needs) {
  const auto wants = [&](unsigned some) { return (needs & some) != 0; };
  const auto breakage = [&](Cause cause, const Outcome& trial) {
    return Lack{cause, absl::StrCat("on GPU ", index, ", ", trial.Describe())};
  };
  const auto denial = [&](Cause cause, const char* what) {
    return Lack{cause, absl::StrCat("GPU ", index, " reports that it lacks ", what)};
  };
  const Outcome& ipc = gpu.features[kLegacyIpc].trial;
  if (wants(need::kIpc) && ipc.broken()) return breakage(Cause("ipc-broken"), ipc);

  const Feature& pools = gpu.features[kPools];
  if (wants(need::kMemoryPools)) {
    if (pools.trial.broken()) return breakage(Cause("no-memory-pools"), pools.trial);
    if (!pools.claimed) return denial(Cause("no-memory-pools"), "memory pools");
  }
  const Feature& vmm = gpu.features[kVmm];
  const Outcome& sharing = gpu.features[kFdHandles].trial;
  if (wants(need::kVirtualMemory | need::kSharedVirtualMemory)) {
    if (vmm.trial.broken()) return breakage(Cause("vmm-broken"), vmm.trial);
    if (!vmm.claimed) return denial(Cause("vmm-broken"), "virtual memory management");
  }
  if (wants(need::kSharedVirtualMemory) && sharing.broken()) {
    return breakage(Cause("vmm-broken"), sharing);
  }
  for (const Outcome* trial : {&vmm.trial, &sharing}) {
    if (wants(need::kVirtualMemoryReturns) && trial->broken() && trial->crashed_or_hung()) {
      return breakage(Cause("vmm-broken"), *trial);
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<Lack> FindLack(const Machine& machine, const std::vector<int>& gpus, unsigned needs) {
  for (const Link& link : machine.links) {
    if ((needs & need::kPeerAccess) != 0 && IsAmong(gpus, link.first) &&
        IsAmong(gpus, link.second) && link.p2p.claimed && link.p2p.trial.broken()) {
      return Lack{Cause("p2p-broken"), absl::StrCat("between GPUs ", link.first, " and ",
                                                    link.second, ", ", link.p2p.trial.Describe())};
    }
  }
  for (int index = 0; index < std::ssize(machine.gpus); ++index) {
    if (!IsAmong(gpus, index)) continue;
    if (std::optional<Lack> lack = LackOfGpu(machine.gpus[index], index, needs)) return lack;
  }
  const Outcome& multicast = machine.multicast;
  const unsigned unmet =
      need::kMulticast | (multicast.crashed_or_hung() ? need::kMulticastReturns : 0);
  if (!multicast.broken() || (needs & unmet) == 0) return std::nullopt;
  return Lack{Cause("multicast-broken"), multicast.Describe()};
}

unsigned NeedsConcerning(Cause cause) {
  constexpr std::pair<Cause, unsigned> kConcerned[] = {
      {Cause("p2p-broken"), need::kPeerAccess},
      {Cause("ipc-broken"), need::kIpc},
      {Cause("no-memory-pools"), need::kMemoryPools},
      {Cause("vmm-broken"),
       need::kVirtualMemory | need::kSharedVirtualMemory | need::kVirtualMemoryReturns},
      {Cause("multicast-broken"), need::kMulticast | need::kMulticastReturns}};
  for (const auto& [concerned, needs] : kConcerned) {
    if (concerned == cause) return needs;
  }
  return 0;
}

bool IsIpcUntried(const Machine& machine, const std::vector<int>& gpus) {
  for (int index = 0; index < std::ssize(machine.gpus); ++index) {
    const Outcome& trial = machine.gpus[index].features[kLegacyIpc].trial;
    if (IsAmong(gpus, index) && trial.state == State::kUnknown) return true;
  }
  return false;
}

std::optional<std::string> WithoutAllocatorOption(std::string_view value, std::string_view option) {
  // This also splits a list in brackets, whose parts match no option and are joined again.
  std::vector<std::string> parts = absl::StrSplit(value, ',');
  const size_t dropped = std::erase_if(parts, [&](std::string part) {
    // PyTorch skips white space wherever it stands.
    std::erase_if(part, absl::ascii_isspace);
    return part == option;
  });
  if (dropped == 0) return std::nullopt;
  return absl::StrJoin(parts, ",");
}

}  // namespace nccl_gate
