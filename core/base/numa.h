#pragma once

#include <sched.h>

#include <string>
#include <vector>

namespace nccl_gate {

inline constexpr int kMostNumaNodes = 64;
inline constexpr const char* kNumaFolder = "/sys/devices/system/node";

// Those with a CPU on which this thread may run.
std::vector<int> UsableNumaNodes(const std::string& folder = kNumaFolder);

// Keeps this thread on a node's CPUs for a while, if it may run on any of them.
class OnNumaNode {
 public:
  explicit OnNumaNode(int node, const std::string& folder = kNumaFolder);
  OnNumaNode(const OnNumaNode&) = delete;
  OnNumaNode& operator=(const OnNumaNode&) = delete;
  ~OnNumaNode();

  bool has_moved() const { return has_moved_; }

 private:
  cpu_set_t allowed_;
  bool has_moved_;
};

}  // namespace nccl_gate
