#pragma once

#include <exception>
#include <utility>

#define NCCL_GATE_EXPORT extern "C" __attribute__((visibility("default")))

namespace nccl_gate {

// Runs `body` on behalf of a C caller, turning any exception into `fallback`.
template <typename Result, typename Body>
Result AtBoundary(Result fallback, Body&& body) {
  try {
    return std::forward<Body>(body)();
  } catch (const std::exception&) {
    // Not `...`: thread cancellation unwinds the stack too, and swallowing it aborts the process.
    return fallback;
  }
}

template <typename Body>
void AtBoundary(Body&& body) {
  AtBoundary(false, [&] {
    std::forward<Body>(body)();
    return true;
  });
}

}  // namespace nccl_gate
