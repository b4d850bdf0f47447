// Messages between the processes of one probe. They run the same program, so plain bytes will do.
#pragma once

#include <cstdio>

#include "core/facts/facts.h"
#include "core/ipc/descriptor_passing.h"

namespace nccl_gate {

// Either the call about to be made, or the end of a trial.
struct Progress {
  bool finished = false;
  State state = State::kUnknown;
  Failure failure = Failure::kNone;
  int error = 0;
  char call[64] = {};
  char detail[256] = {};

  static Progress Calling(const char* name) {
    Progress progress;
    std::snprintf(progress.call, sizeof progress.call, "%s", name);
    return progress;
  }

  static Progress Finished(const Outcome& outcome) {
    Progress progress = Calling(outcome.call.c_str());
    progress.finished = true;
    progress.state = outcome.state;
    progress.failure = outcome.failure;
    progress.error = outcome.error;
    std::snprintf(progress.detail, sizeof progress.detail, "%s", outcome.detail.c_str());
    return progress;
  }

  Outcome outcome() const { return {state, failure, call, error, detail}; }
};

}  // namespace nccl_gate
