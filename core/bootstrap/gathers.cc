#include "core/bootstrap/gathers.h"

#include "core/bootstrap/messages.h"

namespace nccl_gate::bootstrap {
namespace {

constexpr size_t kMostRounds = 64;

}  // namespace

void Gathers::Hear(int rank, int ranks, const Message& message) {
  if (message.size() < 2) return;
  const std::string& topic = message[1];
  if (all_fail_ || rounds_.size() == kMostRounds) return send_(rank, {word::kGathered, topic});
  Round& round = rounds_[topic];
  if (message.size() != 4) return Fail(topic, round);
  if (round.values.empty()) round.key = message[2];
  round.values[rank] = message[3];
  if (round.has_failed || round.key != message[2]) return Fail(topic, round);
  if (std::ssize(round.values) < ranks) return;
  Message answer = {word::kGathered, topic};
  for (const auto& [giver, value] : round.values) answer.push_back(value);
  for (const auto& [giver, value] : round.values) send_(giver, answer);
  rounds_.erase(topic);
}

void Gathers::FailAll() {
  all_fail_ = true;
  for (auto& [topic, round] : rounds_) Fail(topic, round);
}

void Gathers::Fail(const std::string& topic, Round& round) {
  round.has_failed = true;
  for (const auto& [rank, value] : std::exchange(round.values, {}))
    send_(rank, {word::kGathered, topic});
}

}  // namespace nccl_gate::bootstrap
