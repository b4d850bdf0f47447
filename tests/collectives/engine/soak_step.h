// What the soak runs on the GPU between two all-reduces.
#pragma once

namespace nccl_gate::allreduce {

struct SoakBuffer {
  unsigned char* input;
  unsigned char* output;
  unsigned type;
  unsigned elements;  // Zero: there is no such call.
  unsigned number;    // In its series.
};

struct SoakCounters {
  unsigned series;  // The host sets it before each launch, which changes all data and delays.
  unsigned sums;
  unsigned long long elements;
  unsigned long long wrong;
};

struct SoakStep {
  SoakBuffer checked;
  SoakBuffer filled;
  SoakCounters* counters;
  unsigned rank;
  unsigned ranks;
};

// The kernel `Step`, and the all-reduce's kernels with their waiting taken out.
extern const char kSoakKernels[];

}  // namespace nccl_gate::allreduce
