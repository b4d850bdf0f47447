#include "core/base/numa.h"

#include <unistd.h>

#include "absl/strings/str_cat.h"

namespace nccl_gate {
namespace {

cpu_set_t AllowedCpus() {
  cpu_set_t cpus = {};
  sched_getaffinity(0, sizeof cpus, &cpus);
  return cpus;
}

cpu_set_t CpusOnNode(cpu_set_t cpus, int node, const std::string& folder) {
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &cpus) &&
        access(absl::StrCat(folder, "/node", node, "/cpu", cpu).c_str(), F_OK) != 0)
      CPU_CLR(cpu, &cpus);
  }
  return cpus;
}

}  // namespace

std::vector<int> UsableNumaNodes(const std::string& folder) {
  std::vector<int> nodes;
  for (int node = 0; node < kMostNumaNodes; ++node) {
    const cpu_set_t cpus = CpusOnNode(AllowedCpus(), node, folder);
    if (CPU_COUNT(&cpus) != 0) nodes.push_back(node);
  }
  return nodes;
}

OnNumaNode::OnNumaNode(int node, const std::string& folder) : allowed_(AllowedCpus()) {
  const cpu_set_t cpus = CpusOnNode(allowed_, node, folder);
  has_moved_ = sched_setaffinity(0, sizeof cpus, &cpus) == 0;
}

OnNumaNode::~OnNumaNode() {
  if (has_moved_) sched_setaffinity(0, sizeof allowed_, &allowed_);
}

}  // namespace nccl_gate
