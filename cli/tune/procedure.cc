#include "cli/tune/procedure.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "core/base/status_macros.h"
#include "core/base/text.h"

namespace nccl_gate::tune {
namespace {

constexpr int kProofRounds = 7;

// Each channel of each connection has a buffer for every protocol. A rank receives from one
// neighbour in a ring, and from the other one too in a tree.
uint64_t AddedMemory(const SearchResult& search, uint64_t users_buffer) {
  const Setup& setup = search.setup;
  constexpr uint64_t kLlAndLl128 = (512 + 4800) * kKiB;
  const uint64_t usual_buffer = users_buffer != 0 ? users_buffer : 4 * kMiB;
  const uint64_t buffer = tuner::NumberOf(setup.settings, tuner::kBufferSize);
  const uint64_t channels = tuner::NumberOf(setup.settings, tuner::kLeastChannels);
  const uint64_t usual = search.own_channels * (usual_buffer + kLlAndLl128);
  const uint64_t tuned = std::max<uint64_t>(channels, search.own_channels) *
                         ((buffer != 0 ? buffer : usual_buffer) + kLlAndLl128);
  return (std::max(tuned, usual) - usual) * (search.fingerprint.ranks == 2 ? 1 : 2);
}

absl::Status Prove(Tuning& tuning, const StartWithSetup& start, const ProgressCallback& progress) {
  progress(0, "the profile against NCCL alone");
  const Setup setup = {.profile = tuning.profile};
  ASSIGN_OR_RETURN(const std::unique_ptr<Measurer> stock, start({}));
  ASSIGN_OR_RETURN(const std::unique_ptr<Measurer> tuned, start(setup));
  std::vector<Point>& points = tuning.sweep.points;
  std::vector<Batch> batches;
  for (const Point& point : points) {
    batches.push_back(BatchFor(point, point.bytes));
    batches.back().strategy = {Strategy::kProfile};
  }
  ASSIGN_OR_RETURN(const std::vector<Comparison> proofs,
                   CompareWithStock(*tuned, *stock, batches, kProofRounds, setup, start));
  for (size_t i = 0; i < points.size(); ++i) {
    const Comparison& proof = points[i].proof.emplace(proofs[i]);
    if (proof.IsALoss()) {
      return absl::FailedPreconditionError(absl::StrFormat(
          "%s ran at %.2f of the speed of NCCL alone", Label(points[i]), proof.speedup));
    }
  }
  return absl::OkStatus();
}

absl::Status SweepOn(const Setup& setup, const SweepOptions& options, const StartWithSetup& start,
                     const ProgressCallback& progress, Tuning& tuning) {
  const StartMeasurer start_with_setup = [&] { return start(setup); };
  ASSIGN_OR_RETURN(tuning.sweep, Sweep(options, start_with_setup, progress));
  tuning.profile = {tuning.sweep.fingerprint, MakeRules(tuning.sweep.points), setup.settings};
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Tuning> MakeProfile(const std::vector<Knob>& knobs, const SweepOptions& options,
                                   uint64_t buffer_bytes, const StartWithSetup& start,
                                   const ProgressCallback& progress) {
  Tuning tuning;
  double done = knobs.empty() ? 0 : 0.5;
  ASSIGN_OR_RETURN(const SearchResult search,
                   knobs.empty()
                       ? SearchResult()
                       : SearchSettings(knobs, options, start, Between(0, done, progress)));
  tuning.attempts = search.attempts;

  const Setup& setup = search.setup;
  bool keeps_settings = false;
  if (!setup.settings.empty()) {
    absl::Status status = SweepOn(setup, options, start, Between(done, 0.9, progress), tuning);
    if (status.ok()) {
      // The settings themselves are no part of what a job has to match.
      tuning.profile.measured_under = tuning.sweep.fingerprint = search.fingerprint;
      tuning.profile.usual_channels = setup.usual_channels;
      tuning.profile.memory_bytes = AddedMemory(search, buffer_bytes);
      status = Prove(tuning, start, Between(0.9, 0.95, progress));
    }
    keeps_settings = status.ok();
    tuning.why_no_settings = status.message();
    done = 0.95;
  }
  if (!keeps_settings)
    RETURN_IF_ERROR(SweepOn({}, options, start, Between(done, 1, progress), tuning));
  progress(1, "done");
  return tuning;
}

void AddHostAllReduce(Tuning& tuning, const SweepOptions& options, std::span<const int> numa_nodes,
                      std::chrono::milliseconds check_time, const StartWithSetup& start,
                      const ProgressCallback& progress) {
  std::vector<tuner::HostRange>& ranges = tuning.profile.host_all_reduce;
  // What makes this fail also fails the search, which says why.
  tuning.profile.host_numa_node =
      ChooseNumaNode(numa_nodes, tuning.profile, options, start).value_or(tuner::kAny);
  for (const HostFamily family : {HostFamily::kWhole, HostFamily::kPipelined}) {
    if (!HasSizesFor(family, options)) continue;
    const double done = family == HostFamily::kWhole ? 0 : 0.5;
    absl::StatusOr<HostSearch> search = SearchHostAllReduce(
        family, tuning.profile, options, check_time, start, Between(done, done + 0.5, progress));
    if (!search.ok()) {
      tuning.host_failure =
          absl::StrCat(tuning.host.empty() ? "the" : "the pipelined",
                       " host all-reduce is left out: ", search.status().message());
      break;
    }
    ranges.insert(ranges.begin(), search->ranges.begin(), search->ranges.end());
    tuning.host.push_back(*std::move(search));
  }
  if (ranges.empty()) tuning.profile.host_numa_node = tuner::kAny;
}

}  // namespace nccl_gate::tune
