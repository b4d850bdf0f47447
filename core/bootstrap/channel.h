#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/base/process.h"

namespace nccl_gate::bootstrap {

// How the ranks of one communicator agree. Each topic is used once, and all ranks get the same
// answer to it. An answer is "no" as soon as one rank has abstained, has given another key, has
// waited for `patience`, or is known to lack the gate. Nothing here throws.
class Channel {
 public:
  // The values of all ranks, in their order.
  virtual std::optional<std::vector<std::string>> AllGather(const std::string& topic,
                                                            const std::string& key,
                                                            const std::string& value,
                                                            Clock::duration patience) = 0;
  // Does not wait.
  virtual void Abstain(const std::string& topic) = 0;
  // Gives every rank the file that rank 0 passes, or else none of them. It needs one host.
  virtual UniqueFd ShareDescriptor(const std::string& topic, int file,
                                   Clock::duration patience) = 0;

  bool Vote(const std::string& topic, bool yes, Clock::duration patience) {
    if (!yes) Abstain(topic);
    return yes && AllGather(topic, "yes", "", patience);
  }

 protected:
  ~Channel() = default;
};

}  // namespace nccl_gate::bootstrap
