// Another maker's tuner, built once for each ABI version. It asks for tree/simple on 3 channels.
#pragma once

#include <cstddef>

#include "core/base/boundary.h"

namespace nccl_gate::test {

struct FakeVendor {
  bool fail_init = false;
  bool fail_decisions = false;
  bool enable_everything = false;
  bool rule_out_everything = false;
  bool want_nvls = false;

  int live_contexts = 0;
  size_t ranks = 0;
  void* constants = nullptr;
};

}  // namespace nccl_gate::test

NCCL_GATE_EXPORT nccl_gate::test::FakeVendor* ncclFakeVendor();
