#include "collectives/engine/join.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "collectives/engine/checked_sums.h"
#include "collectives/engine/waiting.h"
#include "core/base/text.h"

namespace nccl_gate::allreduce {
namespace {

// A peer may have to compile the PTX first.
constexpr std::chrono::seconds kLongestVote(30);
constexpr size_t kLargestCheckedBytes = 32 * kKiB;
// So that each type meets both buffers with both flags, in each form.
constexpr size_t kChecksOfAForm = 2 * kBuffers;
// Three stripes and a bit, among eight ranks.
constexpr size_t kPipelineCheckBytes = 100 * kKiB;

struct ShortCheck {
  explicit ShortCheck(const EngineOptions& options) {
    using enum tuner::HostForm;
    for (const ElementType type : kElementTypes) {
      for (const tuner::HostForm form : {kOneShot, kTwoShot, kPerPeer})
        Add(type, {form, 8}, std::min(options.capacity, kLargestCheckedBytes), kChecksOfAForm);
      if (options.has_pipeline) Add(type, {kPipelined, 2}, kPipelineCheckBytes, 1);
      if (options.has_copy_engines) Add(type, {kCopied, 1}, kPipelineCheckBytes, 1);
    }
    // The seeds of four sums in a row give data that codes well, and data that does not.
    if (options.has_pipeline) Add(ElementType::kBfloat16, {kCoded, 2}, kPipelineCheckBytes, 4);
    if (options.has_copy_engines)
      Add(ElementType::kBfloat16, {kCodedCopied, 1}, kPipelineCheckBytes, 4);
  }

  void Add(ElementType type, tuner::HostShape shape, size_t size, size_t count) {
    const size_t most = size / SizeOf(type);
    for (size_t added = 0; added < count && most != 0; ++added) {
      const size_t i = cases.size();
      cases.push_back({type, most - i % most, i % 3, i % 3 == 1});
      shapes.push_back(shape);
      bytes += size;
    }
  }

  std::vector<CheckedSums::Case> cases;
  std::vector<tuner::HostShape> shapes;
  size_t bytes = 0;
};

absl::Status RunCheck(const Driver& driver, Engine& engine, CheckedSums& check,
                      std::span<const tuner::HostShape> shapes) {
  absl::Status status;
  for (size_t i = 0; i < shapes.size() && status.ok(); ++i)
    status = engine.Enqueue(check.sums()[i], shapes[i], check.stream());
  if (status.ok()) status = AwaitStream(driver, check.stream());
  if (status.ok()) return check.Verify();
  // The kernels must end before their buffers go.
  engine.Abort();
  AwaitStream(driver, check.stream()).IgnoreError();
  return status;
}

absl::Status Explained(const absl::Status& own, std::string_view what) {
  return absl::UnavailableError(own.ok() ? absl::StrCat(what, " on another rank")
                                         : absl::StrCat(what, ": ", own.message()));
}

}  // namespace

absl::StatusOr<std::shared_ptr<Exchange>> ShareExchange(bootstrap::Channel& channel,
                                                        const EngineOptions& options) {
  const size_t size = options.ExchangeSize();
  // Builds with other kernels may lay the slots out in another way.
  if (!channel.AllGather("kernels",
                         absl::StrCat(size, " ", Digest(options.ptx),
                                      Digest(options.has_pipeline ? kPipelineKernels : ""),
                                      Digest(options.has_copy_engines ? kCopyKernels : "")),
                         "", kLongestVote))
    return absl::UnavailableError("not every rank has the same build of the library");
  const UniqueFd own = options.rank == 0 ? Exchange::NewFile(size, options.numa_node) : UniqueFd();
  const UniqueFd file = channel.ShareDescriptor("exchange", own.get(), kLongestVote);
  absl::StatusOr<std::unique_ptr<Exchange>> exchange =
      Exchange::Map(file.get(), size, options.rank);
  if (channel.Vote("mapped", exchange.ok(), kLongestVote)) return exchange;
  return absl::UnavailableError("its memory could not be shared with every rank");
}

absl::StatusOr<std::unique_ptr<Engine>> OpenAndCheck(const Driver& driver,
                                                     bootstrap::Channel& channel,
                                                     const std::shared_ptr<Exchange>& exchange,
                                                     const EngineOptions& options) {
  const OutsideCapture outside(driver);
  absl::StatusOr<std::unique_ptr<Engine>> engine = Engine::Open(driver, exchange, options);
  absl::Status status = engine.status();
  {
    const auto [cases, shapes, bytes] = ShortCheck(options);
    CheckedSums check(driver, options.rank, options.ranks);
    if (status.ok()) status = check.Allocate(bytes, cases.size());
    if (status.ok()) status = check.Fill(cases, 1);
    if (!channel.Vote("ready", status.ok(), kLongestVote))
      return Explained(status, "it could not start");
    status = RunCheck(driver, **engine, check, shapes);
    // The buffers go before the vote: on a shared GPU, freeing would wait for a peer's next call.
  }
  if (!channel.Vote("checked", status.ok(), kLongestVote))
    return Explained(status, "its check failed");
  return engine;
}

}  // namespace nccl_gate::allreduce
