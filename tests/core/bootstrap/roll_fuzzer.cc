#include <cstdlib>

#include "absl/strings/str_split.h"
#include "core/base/text.h"
#include "core/bootstrap/messages.h"
#include "core/bootstrap/roll.h"

// Each line is a rank's info, or something that the last rank to come says.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace nccl_gate;
  using namespace nccl_gate::bootstrap;
  const auto check = [](int, const Message& answer) {
    for (size_t at = 2; answer[0] == word::kAgreed && at < answer.size(); at += 3) {
      const Concession asked[] = {{answer[at], answer[at + 1]}};
      if (PlanConcessions(asked, {}, {}).findings.empty()) std::abort();
    }
  };
  Roll roll(check, Roll::Scope::kJob);
  int rank = 0;
  for (const std::string_view line :
       absl::StrSplit(std::string_view(reinterpret_cast<const char*>(data), size), '\n')) {
    const Message fields = SplitFields(line);
    if (const std::optional<PeerInfo> info = PeerInfoIn(fields)) {
      if (roll.Admit(*info, info->process == 1, {})) rank = info->rank;
    } else if (fields.empty()) {
      roll.Lose(rank, Roll::Parting::kDied);
    } else {
      roll.Hear(rank, fields, {});
    }
    roll.Review();
  }
  return 0;
}
