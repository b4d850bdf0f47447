// The time of one decision through the tuner's ABI v6 table, and the allocations and locks it
// makes. Sizes are random, so that branches and caches get no help. Each iteration also restores
// the cost table; `Empty` is that and the call alone.

#include <benchmark/benchmark.h>
#include <pthread.h>

#include <cmath>
#include <cstdlib>
#include <random>

#include "tests/fakes/tuner_host.h"
#include "tests/plugin/tuner/stand_in_core.h"
#include "tests/support/sandbox.h"

extern "C" const nccl_gate::tuner::abi::V6 ncclTunerPlugin_v6;

namespace {
int64_t allocations = 0;
int64_t locks = 0;
}  // namespace

// The linker sends the tuner's calls here.
extern "C" {
void* __real__Znwm(size_t bytes);
void* __wrap__Znwm(size_t bytes) {
  ++allocations;
  return __real__Znwm(bytes);
}

int __real_pthread_mutex_lock(pthread_mutex_t* mutex);
int __wrap_pthread_mutex_lock(pthread_mutex_t* mutex) {
  ++locks;
  return __real_pthread_mutex_lock(mutex);
}
}

namespace nccl_gate::tuner {
namespace {

// The profile has 32 rules for each of the last three, all for all-reduce.
enum Ranks { kNoRules = 2, kSpreadRules = 4, kDenseRules = 8, kLongRing = 16 };
constexpr int kRules = 32;
constexpr size_t kCalls = 4096;

// Spread: in equal ratios up to 1 GiB. Dense: in steps of 4 KiB.
uint64_t RuleStart(int ranks, int rule) {
  if (ranks == kDenseRules) return uint64_t{4096} * rule;
  return static_cast<uint64_t>(std::exp2(10 + 20.0 * rule / kRules));
}

std::string MakeCsv() {
  std::string csv;
  for (const int ranks : {kSpreadRules, kDenseRules, kLongRing}) {
    for (int rule = 0; rule < kRules; ++rule) {
      csv += "allreduce," + std::to_string(RuleStart(ranks, rule)) + "," +
             std::to_string(RuleStart(ranks, rule + 1) - 1) +
             (rule % 2 == 0 ? ",ring,simple," : ",ring,ll,") + std::to_string(1 + rule % 8) +
             ",1," + std::to_string(ranks) + ",1\n";
    }
  }
  return csv;
}

void Measure(benchmark::State& state, void* context, int ranks) {
  constexpr test::Costs kCosts = {30, 31, 32, 20, 21, 22, -1, -1, -1, -1, -1,
                                  -1, -1, -1, 10, -1, -1, -1, -1, -1, -1};
  std::mt19937 random(1);
  std::vector<size_t> sizes(kCalls);
  for (size_t& size : sizes) size = RuleStart(ranks, static_cast<int>(random() % kRules)) + 1;

  size_t call = 0;
  int64_t followed = 0;
  const int64_t allocations_before = allocations;
  const int64_t locks_before = locks;
  for ([[maybe_unused]] auto iteration : state) {
    test::Costs costs = kCosts;
    int channels = 0;
    ncclTunerPlugin_v6.getCollInfo(
        context, static_cast<int>(Collective::kAllReduce), sizes[call++ % kCalls], 1,
        reinterpret_cast<float**>(costs.data()), kAlgorithmCount, kProtocolCount, 0, &channels);
    followed += channels != 0 ? 1 : 0;
  }
  const auto allocated = static_cast<double>(allocations - allocations_before);
  const auto locked = static_cast<double>(locks - locks_before);
  state.counters["allocations"] = allocated;
  state.counters["locks"] = locked;
  if (ranks != kNoRules && followed != state.iterations()) {
    state.SkipWithError("not every call was decided by a rule");
  }
}

void Empty(benchmark::State& state) { Measure(state, nullptr, kNoRules); }

void Decision(benchmark::State& state, int ranks, bool multicast_works) {
  ncclStandInCore()->view.multicast_works = multicast_works;
  const int64_t counted_before = std::min(allocations, locks);
  void* context = nullptr;
  ncclTunerPlugin_v6.init(&context, 1, ranks, 1, nullptr, nullptr, nullptr);
  if (std::min(allocations, locks) == counted_before) state.SkipWithError("the counters are dead");
  Measure(state, context, ranks);
  ncclTunerPlugin_v6.destroy(context);
}

BENCHMARK(Empty);
BENCHMARK_CAPTURE(Decision, no_rules, kNoRules, true);
BENCHMARK_CAPTURE(Decision, no_rules_again, kNoRules, true);
BENCHMARK_CAPTURE(Decision, avoid_nvls, kNoRules, false);
BENCHMARK_CAPTURE(Decision, 32_spread_rules, kSpreadRules, true);
BENCHMARK_CAPTURE(Decision, 32_dense_rules, kDenseRules, true);
BENCHMARK_CAPTURE(Decision, 32_rules_avoid_nvls_fp8_guard, kLongRing, false);

}  // namespace
}  // namespace nccl_gate::tuner

int main(int argc, char** argv) {
  const nccl_gate::test::Sandbox sandbox;
  setenv("NCCL_GATE_PROFILE", sandbox.Write("rules.csv", nccl_gate::tuner::MakeCsv()).c_str(), 1);
  setenv("NCCL_GATE_VENDOR_TUNER", "none", 1);
  setenv("NCCL_MNNVL_ENABLE", "0", 1);
  benchmark::Initialize(&argc, argv);
  benchmark::RunSpecifiedBenchmarks();
}
