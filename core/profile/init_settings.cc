#include "core/profile/init_settings.h"

#include <bit>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "core/base/text.h"
#include "core/profile/rule.h"

namespace nccl_gate::tuner {
absl::Status ValidateSetting(std::string_view name, std::string_view value) {
  const auto require = [&](bool holds, std::string_view allowed) {
    return holds ? absl::OkStatus()
                 : absl::InvalidArgumentError(
                       absl::StrCat(name, " must be ", allowed, ", not ", Quote(value)));
  };
  uint64_t number = 0;
  // NCCL would read a leading zero as octal.
  if (!absl::SimpleAtoi(value, &number) || absl::StrCat(number) != value) number = 0;
  const auto is_power_within = [&](uint64_t least, uint64_t most) {
    return std::has_single_bit(number) && number >= least && number <= most;
  };
  if (name == kLeastChannels) return require(number >= 1 && number <= kMaxChannels, "1 to 64");
  if (name == kBufferSize)
    return require(is_power_within(64 * kKiB, 64 * kMiB), "a power of two from 65536 to 67108864");
  if (name == kThreads) return require(is_power_within(64, 512), "64, 128, 256 or 512");
  if (name == kShmSide) return require(number == 1 || number == 2, "1 or 2");
  if (name == kP2pLevel) return require(value == "PHB" || value == "SYS", "PHB or SYS");
  return absl::InvalidArgumentError(absl::StrCat(
      "a profile cannot set ", Quote(name), " (only ",
      absl::StrJoin({kLeastChannels, kBufferSize, kThreads, kShmSide, kP2pLevel}, ", "), ")"));
}

InitSettings ForOneCommunicator(InitSettings settings) {
  std::erase_if(settings, [](const auto& entry) { return IsProcessWide(entry.first); });
  return settings;
}

InitSettings ForTheProcess(InitSettings settings) {
  std::erase_if(settings, [](const auto& entry) { return !IsProcessWide(entry.first); });
  return settings;
}

int NumberOf(const InitSettings& settings, std::string_view name) {
  const auto found = settings.find(name);
  int number = 0;
  return found != settings.end() && absl::SimpleAtoi(found->second, &number) ? number : 0;
}

std::string Describe(const InitSettings& settings) {
  return absl::StrJoin(settings, " ", absl::PairFormatter("="));
}

}  // namespace nccl_gate::tuner
