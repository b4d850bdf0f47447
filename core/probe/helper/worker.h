#pragma once

#include <chrono>
#include <string>

#include "core/probe/helper/child.h"
#include "core/probe/helper/trial.h"

namespace nccl_gate {

// The two processes in which trials run, as the helper sees them.
class Worker {
 public:
  // Returns at once, while both start the driver.
  explicit Worker(const std::string& driver_path);
  ~Worker();

  // Call it once, first. `driver` is broken in the result if the start crashed or took too long.
  Machine AwaitInventory(std::chrono::milliseconds limit);

  // After a crash or a hang, this worker is of no further use.
  Outcome Run(const TrialRequest& request, std::chrono::milliseconds limit);

 private:
  Child importer_;
  Child exporter_;
};

}  // namespace nccl_gate
