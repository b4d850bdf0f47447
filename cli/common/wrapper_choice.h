#pragma once

#include <string>

namespace nccl_gate::cli {

// The paths of the two forms of one wrapper.
struct Wrapper {
  std::string linked;
  std::string preloaded;
};

Wrapper PlainWrapper();
Wrapper WrapperWithHostAllReduce();

// The second if a profile in view asks for it. Whether that profile fits shows only in the job.
Wrapper WrapperForJobs();

}  // namespace nccl_gate::cli
