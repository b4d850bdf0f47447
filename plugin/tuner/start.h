#pragma once

#include <memory>

#include "plugin/tuner/abi.h"
#include "plugin/tuner/tuner.h"

namespace nccl_gate::tuner {

// Gathers what a new communicator's tuner goes by, from the gate, the environment and the profile,
// and says what it changes. The profile is read once, so all communicators see the same one.
std::unique_ptr<Tuner> StartTuner(const abi::Communicator& communicator, Experiment* experiment);

}  // namespace nccl_gate::tuner
