#pragma once

#include <functional>
#include <map>

#include "core/ipc/connection.h"

namespace nccl_gate::bootstrap {

// Reaches a rank that is connected.
using SendToRank = std::function<void(int rank, const Message&)>;

// The root's side of one communicator's all-gathers. It has the last word on each, so that no rank
// goes ahead while another gives up.
class Gathers {
 public:
  explicit Gathers(SendToRank send) : send_(std::move(send)) {}

  // `message` is a word::kGather.
  void Hear(int rank, int ranks, const Message& message);
  // Some rank will never take part.
  void FailAll();

 private:
  struct Round {
    std::string key;
    std::map<int, std::string> values;
    bool has_failed = false;
  };
  void Fail(const std::string& topic, Round& round);

  SendToRank send_;
  std::map<std::string, Round> rounds_;
  bool all_fail_ = false;
};

}  // namespace nccl_gate::bootstrap
