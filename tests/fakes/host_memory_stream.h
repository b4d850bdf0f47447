// The streams of the host-memory driver. A kernel, or a copy with registered memory, runs on a
// thread of its own. All other work waits for the stream, and is then done by the caller.
#pragma once

#include <functional>

#include "core/base/boundary.h"

struct CUstream_st;

// Does the work, or adds it to the stream's capture.
NCCL_GATE_EXPORT void hostMemoryEnqueue(CUstream_st* stream, const std::function<void()>& work);

// The same for a kernel.
NCCL_GATE_EXPORT void hostMemoryLaunch(CUstream_st* stream, const std::function<void()>& kernel);
