// Takes the core's place in libnccl-tuner-stand-in.so, so that a test can choose the verdict.
#pragma once

#include <string>
#include <vector>

#include "core/nccl/releases.h"
#include "core/runtime/entry.h"

namespace nccl_gate::test {

struct StandInCore {
  TunerView view = {.nccl_version = nccl::Version(2, 30, 7),
                    .may_act = true,
                    .multicast_works = true,
                    .gpus = "NVIDIA H100",
                    .conditions = "NCCL_CUMEM_ENABLE=0"};
  std::vector<std::string> log;
};

}  // namespace nccl_gate::test

NCCL_GATE_EXPORT nccl_gate::test::StandInCore* ncclStandInCore();
