#include <cstdlib>

#include "absl/strings/str_split.h"
#include "core/base/text.h"
#include "core/job/roll.h"

// Each line is a card, or something that the last rank to come says.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace nccl_gate;
  const auto check = [](int, const job::Message& answer) {
    for (size_t at = 2; answer[0] == "agreed" && at < answer.size(); at += 3) {
      if (!job::TurnsOff(answer[at], answer[at + 1])) std::abort();
    }
  };
  job::Roll roll(check, "a", 1);
  int rank = 0;
  for (const std::string_view line :
       absl::StrSplit(std::string_view(reinterpret_cast<const char*>(data), size), '\n')) {
    const job::Message fields = SplitFields(line);
    if (const std::optional<job::Card> card = job::CardFromFields(fields)) {
      if (roll.Admit(*card, {})) rank = card->rank;
    } else if (fields.empty()) {
      roll.Lose(rank, /*on_purpose=*/false);
    } else {
      roll.Hear(rank, fields);
    }
    roll.Review(Clock::time_point() + std::chrono::minutes(1));
  }
  return 0;
}
