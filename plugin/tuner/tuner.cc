#include "plugin/tuner/tuner.h"

#include <optional>

#include "core/base/text.h"

namespace nccl_gate::tuner {
namespace {

bool IsCollective(int function) { return function >= 0 && function < kCollectiveCount; }

template <typename Usable>
const Choice* FindChoice(const Tuner& tuner, const abi::Call& call, Usable usable) {
  if (!IsCollective(call.function)) return nullptr;
  if (tuner.experiment != nullptr && tuner.experiment->strategy.kind != Strategy::kProfile)
      [[unlikely]] {
    const Strategy& strategy = tuner.experiment->strategy;
    return strategy.kind == Strategy::kFixed && usable(strategy.choice) ? &strategy.choice
                                                                        : nullptr;
  }
  for (const Rule& rule : tuner.rules) {
    if (rule.Covers(static_cast<Collective>(call.function), call.bytes) &&
        (rule.pipelined_ops == kAny || rule.pipelined_ops == call.pipelined_ops) &&
        (rule.registered == kAny || rule.registered == call.registered) && usable(rule.choice)) {
      return &rule.choice;
    }
  }
  return nullptr;
}

// NCCL 2.21 runs whatever it is told. These exist on every machine; LL128 can corrupt data on some
// links, and there is a tree kernel for all-reduce only.
bool IsSafeWithoutTable(int function, Choice choice) {
  const bool all_reduce = function == static_cast<int>(Collective::kAllReduce);
  return choice.protocol != Protocol::kLl128 &&
         (choice.algorithm == Algorithm::kRing ||
          (choice.algorithm == Algorithm::kTree && all_reduce));
}

bool HasMulticastKernel(int function) {
  return function == static_cast<int>(Collective::kAllGather) ||
         function == static_cast<int>(Collective::kReduceScatter) ||
         function == static_cast<int>(Collective::kAllReduce);
}

// Without a table, the only way to keep NCCL from NVLS is to choose for it. LL halves the
// bandwidth for a lower latency, so it gets the small sizes.
Choice RingFor(size_t bytes) {
  return {Algorithm::kRing, bytes <= 512 * kKiB ? Protocol::kLl : Protocol::kSimple};
}

abi::Answer ToAnswer(Choice choice) {
  return {static_cast<int>(choice.algorithm), static_cast<int>(choice.protocol), choice.channels};
}

[[gnu::cold]] void Observe(CostTable table, Experiment& experiment) {
  const std::optional<Choice> cheapest = table.Cheapest();
  // NCCL 2.32 also asks with an empty table, on behalf of its symmetric kernels.
  if (!cheapest) return;
  experiment.offered.store(table.Offered(), std::memory_order_relaxed);
  experiment.taken.store(PairBit(*cheapest), std::memory_order_relaxed);
}

void ObserveWithoutTable(int function, bool may_choose, Experiment& experiment) {
  PairSet offered = 0;
  for (const Choice pair : kAllPairs) {
    if (may_choose && IsSafeWithoutTable(function, pair)) offered |= PairBit(pair);
  }
  experiment.offered.store(offered, std::memory_order_relaxed);
}

bool IsObserving(const Experiment* experiment) {
  return experiment != nullptr && experiment->strategy.kind == Strategy::kUntuned;
}

int UsualChannels(const Tuner& tuner) {
  return IsObserving(tuner.experiment) ? tuner.experiment->usual_channels : tuner.usual_channels;
}

}  // namespace

void Tuner::Decide(const abi::Call& call, CostTable table, int* channels) const {
  const Choice* choice = FindChoice(*this, call, [&](Choice wanted) {
    return table.Offers(wanted) && !(avoid_multicast && NeedsMulticast(wanted.algorithm)) &&
           !(long_rings && wanted.algorithm == Algorithm::kRing && table.PenalizesRing());
  });
  if (choice != nullptr) {
    table.Prefer(*choice);
    if (choice->channels != 0) *channels = choice->channels;
    return;
  }
  if (avoid_multicast) table.RemoveMulticast(removed_cost);
  if (vendor) vendor->Decide(call, table, channels);
  if (IsObserving(experiment)) Observe(table, *experiment);
  if (const int usual = UsualChannels(*this); usual != 0 && *channels == 0) {
    const std::optional<Choice> cheapest = table.Cheapest();
    if (cheapest && TakesChannelCount(cheapest->algorithm)) *channels = usual;
  }
}

abi::Answer Tuner::Decide(const abi::Call& call, abi::Support support) const {
  if (IsObserving(experiment))
    ObserveWithoutTable(call.function, !user_restricts_choice, *experiment);
  const Choice* choice = FindChoice(*this, call, [&](Choice wanted) {
    return !user_restricts_choice && IsSafeWithoutTable(call.function, wanted);
  });
  if (choice != nullptr) return ToAnswer(*choice);

  const bool avoid = avoid_multicast && support.nvls != 0 && !user_restricts_choice &&
                     HasMulticastKernel(call.function);
  if (avoid) support.nvls = 0;
  abi::Answer answer = vendor ? vendor->Decide(call, support) : abi::Answer{};
  if (answer.channels == 0 && support.nvls == 0 && support.collnet == 0)
    answer.channels = UsualChannels(*this);
  const bool may_use_multicast = answer.algorithm == abi::kUndecided ||
                                 answer.protocol == abi::kUndecided ||
                                 NeedsMulticast(static_cast<Algorithm>(answer.algorithm));
  return avoid && may_use_multicast ? ToAnswer(RingFor(call.bytes)) : answer;
}

}  // namespace nccl_gate::tuner
