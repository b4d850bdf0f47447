#pragma once

#include <string_view>

namespace nccl_gate {

using LogSink = void (*)(const char* line, void* context);

// Sends "nccl-gate: MESSAGE" as one line to the sink, by default standard error.
// Each shared library has its own sink: plugins log through core::Log.
void Log(std::string_view message);

// A null sink restores standard error.
void SetLogSink(LogSink sink, void* context);

}  // namespace nccl_gate
