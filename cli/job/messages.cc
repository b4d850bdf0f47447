#include "cli/job/messages.h"

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "core/base/text.h"

namespace nccl_gate::cli {
namespace {

// Keeps a message within its limit, whatever a driver has said.
constexpr size_t kLongestText = 400;
constexpr size_t kMostEntries = 12;

std::string Clipped(const std::string& text) { return text.substr(0, kLongestText); }

}  // namespace

Message ToHello(const std::string& job, const Introduction& introduction) {
  const auto& [info, gpu_model, gpu_ids, untestable, plan] = introduction;
  Message findings;
  for (const auto& [finding, handling] : plan.findings) {
    if (findings.size() == 4 * kMostEntries) break;
    findings.insert(findings.end(),
                    {std::string(finding.cause->id), Clipped(finding.evidence),
                     Clipped(finding.action), absl::StrCat(static_cast<int>(handling))});
  }
  Message unchecked;
  for (const auto& [what, reason] : plan.unchecked) {
    if (unchecked.size() < 2 * kMostEntries)
      unchecked.insert(unchecked.end(), {Clipped(what), Clipped(reason)});
  }
  return {job_word::kHello,
          job,
          JoinFields(bootstrap::ToFields(info)),
          Clipped(gpu_model),
          JoinFields(gpu_ids),
          untestable,
          JoinFields(findings),
          JoinFields(unchecked)};
}

std::optional<Introduction> FromHello(const std::string& job, const Message& message) {
  if (message.size() < 8 || message[0] != job_word::kHello || message[1] != job)
    return std::nullopt;
  std::optional<PeerInfo> info = bootstrap::PeerInfoIn(SplitFields(message[2]));
  if (!info) return std::nullopt;
  Introduction introduction{*std::move(info), message[3], SplitFields(message[4]), message[5]};
  std::erase(introduction.gpu_ids, "");
  const Message findings = SplitFields(message[6]);
  for (size_t at = 0; at + 4 <= findings.size(); at += 4) {
    int handling = 0;
    if (!absl::SimpleAtoi(findings[at + 3], &handling) || handling < 0 ||
        handling > static_cast<int>(Handling::kWarnAcrossHosts))
      return std::nullopt;
    const std::optional<Cause> cause = FindCause(findings[at]);
    if (!cause) return std::nullopt;
    introduction.plan.Add(static_cast<Handling>(handling),
                          {*cause, findings[at + 1], findings[at + 2]});
  }
  const Message unchecked = SplitFields(message[7]);
  for (size_t at = 0; at + 2 <= unchecked.size(); at += 2)
    introduction.plan.unchecked.push_back({unchecked[at], unchecked[at + 1]});
  return introduction;
}

Message ToResult(const SelfTestRun& run) {
  Message message = {job_word::kResult, run.passed ? "1" : "0", Clipped(run.failure),
                     Clipped(run.last_warning)};
  for (const auto& [bytes, microseconds] : run.timings)
    message.insert(message.end(), {absl::StrCat(bytes), absl::StrCat(microseconds)});
  return message;
}

std::optional<SelfTestRun> FromResult(const Message& message) {
  if (message.size() < 4 || message[0] != job_word::kResult) return std::nullopt;
  SelfTestRun run{message[1] == "1", message[2], message[3]};
  for (size_t at = 4; at + 2 <= message.size(); at += 2) {
    Timing timing;
    if (absl::SimpleAtoi(message[at], &timing.bytes) &&
        absl::SimpleAtod(message[at + 1], &timing.microseconds) && timing.microseconds > 0)
      run.timings.push_back(timing);
  }
  return run;
}

}  // namespace nccl_gate::cli
