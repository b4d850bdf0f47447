#include "core/probe/helper/gpu_users.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <set>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "core/base/file.h"
#include "core/base/text.h"

namespace nccl_gate {
namespace {

// What a process takes of a GPU merely by using it.
constexpr uint64_t kSmallestContext = 256 * kMiB;
constexpr uint64_t kLargestContext = kGiB;

std::string ProcessFile(pid_t pid, const char* name) {
  return ReadFile(absl::StrCat("/proc/", pid, "/", name), 64 * kMiB).value_or("");
}

bool IsOfJob(pid_t rank, pid_t pid) {
  if (pid <= 0) return false;
  // An MPS server does no work of its own, and its clients' memory shows.
  if (const std::string name = ProcessFile(pid, "comm");
      name.starts_with("nccl-gate-help") || name.starts_with("nvidia-cuda-mps"))
    return true;
  if (rank == 0) return false;
  if (getsid(pid) == getsid(0)) return true;
  const pid_t launcher = ParentOf(rank);
  if (launcher == 0 || ParentOf(pid) != launcher) return false;
  // The children of a service manager are unrelated.
  const std::string name = ProcessFile(launcher, "comm");
  return name != "systemd\n" && name != "init\n";
}

int CountGpuProcessesOfJob(pid_t rank) {
  int count = 0;
  for (const std::string& name : ListDirectory("/proc")) {
    // The probe's own processes have no context yet, so NVML does not list them.
    if (pid_t pid = 0; absl::SimpleAtoi(name, &pid) && getpgid(pid) != getpgid(0) &&
                       IsOfJob(rank, pid) &&
                       absl::StrContains(ProcessFile(pid, "maps"), "/dev/nvidia")) {
      ++count;
    }
  }
  return count;
}

}  // namespace

pid_t ParentOf(pid_t pid) {
  constexpr std::string_view kLabel = "\nPPid:";
  const std::string status = ProcessFile(pid, "status");
  const size_t at = status.find(kLabel);
  return at == std::string::npos ? 0 : std::atoi(&status[at + kLabel.size()]);
}

std::vector<bool> AreUsedByOtherJobs(pid_t rank, const std::vector<GpuUse>& gpus) {
  // In a container NVML gives the host's process ids, or none, which leaves only counting.
  std::set<pid_t> strangers;
  std::set<pid_t> untraceable;
  for (const GpuUse& gpu : gpus) {
    for (const pid_t pid : gpu.users) {
      if (IsOfJob(rank, pid)) continue;
      (absl::StrContains(ProcessFile(pid, "maps"), "libcuda") ? strangers : untraceable)
          .insert(pid);
    }
  }
  const bool must_count = !untraceable.empty() || std::ranges::any_of(gpus, [](const GpuUse& gpu) {
    return gpu.unlisted_bytes >= kSmallestContext;
  });
  const int own = must_count ? CountGpuProcessesOfJob(rank) : 0;
  if (std::ssize(untraceable) > own) strangers.merge(untraceable);

  std::vector<bool> used;
  used.reserve(gpus.size());
  for (const GpuUse& gpu : gpus) {
    const int64_t unlisted =
        std::max<int64_t>(own - std::ssize(gpu.users), 0) + (gpu.has_display ? 1 : 0);
    used.push_back(
        gpu.is_secret || gpu.unlisted_bytes >= kSmallestContext + unlisted * kLargestContext ||
        std::ranges::any_of(gpu.users, [&](pid_t pid) { return strangers.contains(pid); }));
  }
  return used;
}

}  // namespace nccl_gate
