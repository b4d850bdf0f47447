#pragma once

#include <memory>

#include "plugin/tuner/abi.h"
#include "plugin/tuner/cost_table.h"
#include "plugin/tuner/experiment.h"
#include "plugin/tuner/vendor.h"

namespace nccl_gate::tuner {

// The decisions for one communicator: by the first usable rule, else by the vendor's tuner, else
// by NCCL. They take no lock and allocate nothing.
struct Tuner {
  void Decide(const abi::Call& call, CostTable table, int* channels) const;
  abi::Answer Decide(const abi::Call& call, abi::Support support) const;

  std::vector<Rule> rules;
  std::unique_ptr<Vendor> vendor;
  Experiment* experiment = nullptr;
  // A profile has added channels for its rules. Other calls keep to this count, NCCL's own.
  int usual_channels = 0;

  bool avoid_multicast = false;
  // The cost that takes an entry out of the running.
  float removed_cost = CostTable::kRuledOut;
  // NCCL's fp8 guard can apply.
  bool long_rings = false;
  // NCCL_ALGO or NCCL_PROTO is set. A table shows what they exclude; version 2 does not.
  bool user_restricts_choice = false;
};

}  // namespace nccl_gate::tuner
