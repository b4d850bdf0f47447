#include "cli/tune/options.h"

#include <algorithm>
#include <set>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "cli/common/local_facts.h"
#include "core/base/status_macros.h"
#include "core/base/text.h"
#include "core/nccl/releases.h"
#include "core/policy/profile_rules.h"
#include "core/profile/byte_size.h"

namespace nccl_gate::tune {
namespace {

constexpr uint64_t kSmallestSize = 8;
constexpr uint64_t kLargestSize = 16 * kGiB;

// In the order of the search: the transport first, since the rest depends on it.
constexpr std::array kKnobWords = {"p2p", "channels", "buffer", "threads", "shm-side", "none"};
constexpr std::array kKnobSettings = {tuner::kP2pLevel, tuner::kLeastChannels, tuner::kBufferSize,
                                      tuner::kThreads, tuner::kShmSide};

absl::Status CheckSize(std::string_view option, uint64_t bytes) {
  if (bytes >= kSmallestSize && bytes <= kLargestSize) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(
      option, ": sizes go from ", FormatBytes(kSmallestSize), " to ", FormatBytes(kLargestSize)));
}

absl::StatusOr<uint64_t> ParseSize(std::string_view option, const std::string& text) {
  absl::StatusOr<uint64_t> bytes = tuner::ParseByteSize(text);
  if (!bytes.ok())
    return absl::InvalidArgumentError(absl::StrCat(option, ": ", bytes.status().message()));
  RETURN_IF_ERROR(CheckSize(option, *bytes));
  return bytes;
}

// A tensor-parallel layer sums one row of the hidden size for each token of the batch.
absl::Status ParseModel(const Arguments& arguments, SweepOptions& options) {
  const std::vector<std::string> ends = absl::StrSplit(arguments.batch, '-');
  uint32_t fewest = 0;
  uint32_t most = 0;
  if (ends.size() > 2 || !absl::SimpleAtoi(ends.front(), &fewest) ||
      !absl::SimpleAtoi(ends.back(), &most) || fewest == 0 || fewest > most) {
    return absl::InvalidArgumentError(absl::StrCat("--batch: ", Quote(arguments.batch),
                                                   " is not a range of tokens, such as 1-256"));
  }
  const uint64_t row = arguments.hidden_size * SizeOf(options.usages.front().type);
  options.min_bytes = fewest * row;
  options.max_bytes = most * row;
  RETURN_IF_ERROR(CheckSize("--hidden-size and --batch", options.min_bytes));
  return CheckSize("--hidden-size and --batch", options.max_bytes);
}

// The positions of the words among `names`, each once.
template <typename Enum>
absl::StatusOr<std::vector<Enum>> ParseWords(std::string_view option,
                                             const std::vector<std::string>& words,
                                             std::span<const char* const> names) {
  std::vector<Enum> values;
  for (const std::string& word : words) {
    const auto found = std::ranges::find(names, absl::AsciiStrToLower(word));
    if (found == names.end()) {
      return absl::InvalidArgumentError(absl::StrCat(option, ": unknown word ", Quote(word),
                                                     " (use ", absl::StrJoin(names, ", "), ")"));
    }
    const auto value = static_cast<Enum>(found - names.begin());
    if (!absl::c_linear_search(values, value)) values.push_back(value);
  }
  if (values.empty()) return absl::InvalidArgumentError(absl::StrCat(option, " is empty"));
  return values;
}

absl::StatusOr<std::vector<Usage>> ParseUsages(const Arguments& arguments) {
  ASSIGN_OR_RETURN(const auto types,
                   ParseWords<ElementType>("--types", arguments.types, kElementTypeNames));
  ASSIGN_OR_RETURN(const auto launches,
                   ParseWords<Launch>("--launch", arguments.launches, kLaunchNames));
  std::vector<Usage> usages;
  usages.reserve(types.size() + 1);
  for (const ElementType type : types) usages.push_back({type, launches.front()});
  if (launches.size() > 1) usages.push_back({types.front(), launches.back()});
  return usages;
}

std::vector<std::string> ValuesOf(std::string_view setting, size_t ranks_on_a_gpu) {
  if (setting == tuner::kBufferSize) return {absl::StrCat(kMiB), absl::StrCat(8 * kMiB)};
  if (setting == tuner::kThreads) return {"256", "512"};
  if (setting == tuner::kShmSide) return {"1"};
  std::vector<std::string> counts;
  // The blocks of ranks that share a GPU all have to run at once.
  for (size_t count = 4; count <= 32 && count * ranks_on_a_gpu <= 64; count *= 2)
    counts.push_back(absl::StrCat(count));
  return counts;
}

// Empty if a job here could be given the setting.
std::string WhyNotSearch(const std::string& setting, const Facts& facts, const UserSettings& user,
                         size_t gpus_used) {
  if (UserHasChosen(user, setting)) return "you have chosen it yourself";
  if (!tuner::ForTheProcess({{setting, ""}}).empty()) {
    return gpus_used >= facts.machine.gpus.size()
               ? ""
               : "it applies to every visible GPU; choose the job's with CUDA_VISIBLE_DEVICES";
  }
  if (setting == tuner::kLeastChannels) return "";
  if (!facts.library || facts.library->version < nccl::since::kUncachedSettings) {
    return absl::StrCat("before ", FormatNcclVersion(nccl::since::kUncachedSettings),
                        ", NCCL would keep it for every communicator");
  }
  return user.Find("NCCL_NO_CACHE") == nullptr ? "" : "it needs NCCL_NO_CACHE, which you have set";
}

}  // namespace

absl::StatusOr<SweepOptions> ParseSweep(const Arguments& arguments) {
  SweepOptions options = {.runs = arguments.runs, .has_half_steps = true};
  options.shares_gpu = ShareAGpu(arguments.devices);
  ASSIGN_OR_RETURN(options.usages, ParseUsages(arguments));
  ASSIGN_OR_RETURN(options.min_bytes, ParseSize("--min-size", arguments.min_size));
  ASSIGN_OR_RETURN(options.max_bytes, ParseSize("--max-size", arguments.max_size));
  const bool has_model = arguments.hidden_size != 0;
  if (has_model) RETURN_IF_ERROR(ParseModel(arguments, options));
  if (options.min_bytes > options.max_bytes)
    return absl::InvalidArgumentError("--min-size is above --max-size");
  if (arguments.devices.size() == 1) {
    return absl::InvalidArgumentError("--devices needs at least two, as in 0,1");
  }

  if (arguments.host_all_reduce && std::ssize(arguments.devices) > tuner::kMostHostRanks) {
    return absl::InvalidArgumentError(
        absl::StrCat("--host-all-reduce is for at most ", tuner::kMostHostRanks, " ranks"));
  }

  for (const std::string& name : arguments.collectives) {
    ASSIGN_OR_RETURN(const Collective collective, tuner::ParseCollective(name));
    if (!absl::c_linear_search(options.collectives, collective))
      options.collectives.push_back(collective);
  }
  if (!options.collectives.empty()) return options;
  options.collectives = {Collective::kAllReduce, Collective::kAllGather,
                         Collective::kReduceScatter};
  if (has_model) options.collectives.resize(1);
  return options;
}

absl::StatusOr<Knobs> ChooseKnobs(const Arguments& arguments, const Facts& facts) {
  ASSIGN_OR_RETURN(auto asked, ParseWords<size_t>("--settings", arguments.settings, kKnobWords));
  std::ranges::sort(asked);
  if (asked.back() == kKnobSettings.size()) {
    if (asked.size() == 1) return Knobs();
    return absl::InvalidArgumentError("--settings: none goes with no other word");
  }
  const UserSettings user = cli::SettingsFor(facts);
  const std::vector<int>& devices = arguments.devices;
  const size_t gpus_used =
      devices.empty() ? facts.machine.gpus.size() : std::set(devices.begin(), devices.end()).size();
  size_t ranks_on_a_gpu = 1;
  for (const int device : devices)
    ranks_on_a_gpu = std::max<size_t>(ranks_on_a_gpu, std::ranges::count(devices, device));

  Knobs knobs = {.users_buffer_bytes = static_cast<uint64_t>(
                     std::max<int64_t>(user.Integer(tuner::kBufferSize).value_or(0), 0))};
  for (const size_t index : asked) {
    const std::string setting = kKnobSettings.at(index);
    const std::vector<std::string> values = setting == tuner::kP2pLevel
                                                ? P2pLevelsToTry(facts, user, MakePlan(facts, user))
                                                : ValuesOf(setting, ranks_on_a_gpu);
    std::string reason = WhyNotSearch(setting, facts, user, gpus_used);
    if (reason.empty() && values.empty()) reason = "no other value is known to work here";
    if (reason.empty()) {
      knobs.searched.push_back({setting, values});
    } else {
      knobs.left_alone.push_back({setting, "not tried: " + reason});
    }
  }
  return knobs;
}

}  // namespace nccl_gate::tune
