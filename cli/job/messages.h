// What the processes of `doctor --job` and their coordinator in rank 0 say to each other.
#pragma once

#include <optional>

#include "cli/doctor/self_test.h"
#include "core/bootstrap/messages.h"
#include "core/policy/plan.h"

namespace nccl_gate::cli {

inline constexpr size_t kLongestJobMessage = size_t{32} << 10;

namespace job_word {

// From a process.
inline constexpr const char* kHello = "hello";    // JOB, and its introduction.
inline constexpr const char* kId = "id";          // ID: the one that its rank 0 has made.
inline constexpr const char* kResult = "result";  // It answers each `run` with one.
// From the coordinator.
inline constexpr const char* kRun = "run";  // GPUS FIRST_RANK RANKS ID SECONDS
inline constexpr const char* kStop = "stop";
inline constexpr const char* kWait = "wait";  // The others are still being tested.
inline constexpr const char* kEnd = "end";    // STATUS

}  // namespace job_word

// What a process says of itself.
struct Introduction {
  PeerInfo info;
  std::string gpu_model;
  std::vector<std::string> gpu_ids;  // By this process's numbers.
  std::string untestable;            // Why no all-reduce may run here.
  Plan plan;                         // Its findings, and what is unchecked.
};

Message ToHello(const std::string& job, const Introduction& introduction);
std::optional<Introduction> FromHello(const std::string& job, const Message& message);

Message ToResult(const SelfTestRun& run);
std::optional<SelfTestRun> FromResult(const Message& message);

}  // namespace nccl_gate::cli
