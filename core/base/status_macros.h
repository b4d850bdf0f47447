// Abseil's way to pass an error up, which the pinned release does not export.
#pragma once

#include <utility>

#include "absl/status/statusor.h"

#define RETURN_IF_ERROR(...)                                                 \
  do {                                                                       \
    if (absl::Status returned_status = (__VA_ARGS__); !returned_status.ok()) \
      return returned_status;                                                \
  } while (false)

// `target` is a variable or a declaration. It expands to several statements, so it needs braces.
#define ASSIGN_OR_RETURN(target, ...)                                               \
  auto NCCL_GATE_RESULT(__LINE__) = (__VA_ARGS__);                                  \
  if (!NCCL_GATE_RESULT(__LINE__).ok()) return NCCL_GATE_RESULT(__LINE__).status(); \
  target = *std::move(NCCL_GATE_RESULT(__LINE__))  // NOLINT(bugprone-macro-parentheses)

// Two steps, so that __LINE__ is first turned into its number.
#define NCCL_GATE_RESULT(line) NCCL_GATE_RESULT_AT(line)
#define NCCL_GATE_RESULT_AT(line) result_at_##line
