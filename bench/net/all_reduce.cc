// usage: net_all_reduce NCCL
// Two ranks as threads on one GPU, because processes would take turns on it. For each input line
// "BYTES CALLS PAUSE_MS" it prints the microseconds per all-reduce and the CPUs that were busy
// meanwhile. With a pause the calls are timed one by one, each after that much idleness.

#include <barrier>
#include <chrono>
#include <ctime>
#include <iostream>

#include "cli/doctor/rank_processes.h"
#include "core/base/text.h"

namespace nccl_gate::test {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

constexpr int kRanks = 2;
constexpr size_t kLargest = 64 * kMiB;

struct Shared {
  std::barrier<> barrier{kRanks};
  size_t bytes = 0;
  int calls = 0;
  int pause_ms = 0;
};

void AllReduce(const Rank& gpu, size_t words, int calls) {
  for (int call = 0; call < calls; ++call) {
    gpu.Check(gpu.nccl.AllReduce(Pointer(gpu.input), Pointer(gpu.output), words, nccl::kInt32,
                                 nccl::kSum, gpu.comm, gpu.stream),
              "ncclAllReduce");
  }
  gpu.Check(gpu.driver.cuStreamSynchronize(gpu.stream), "cuStreamSynchronize");
}

void Measure(const Rank& gpu, int rank, uint32_t value, Shared& shared) {
  const size_t words = shared.bytes / sizeof value;
  gpu.Check(gpu.driver.cuMemsetD32(gpu.input, value, words), "cuMemsetD32");
  gpu.Check(gpu.driver.cuCtxSynchronize(), "cuCtxSynchronize");
  shared.barrier.arrive_and_wait();
  AllReduce(gpu, words, 1 + shared.calls / 10);
  shared.barrier.arrive_and_wait();

  const std::clock_t cpu_start = std::clock();
  const Clock::time_point first_start = Clock::now();
  const int batch = shared.pause_ms > 0 ? 1 : shared.calls;
  Seconds in_calls{};
  for (int done = 0; done < shared.calls; done += batch) {
    // Spinning keeps the ranks in step, which sleeping would not.
    const Clock::time_point resume = Clock::now() + std::chrono::milliseconds(shared.pause_ms);
    while (Clock::now() < resume) continue;
    const Clock::time_point start = Clock::now();
    AllReduce(gpu, words, batch);
    in_calls += Clock::now() - start;
  }
  const Seconds wall = Clock::now() - first_start;
  const Seconds cpu(static_cast<double>(std::clock() - cpu_start) / CLOCKS_PER_SEC);
  shared.barrier.arrive_and_wait();

  uint32_t last = 0;
  gpu.Check(gpu.driver.cuMemcpyDtoH(&last, gpu.output + (words - 1) * sizeof last, sizeof last),
            "cuMemcpyDtoH");
  if (last != kRanks * value) throw std::runtime_error("wrong sum");
  if (rank != 0) return;
  std::cout << in_calls.count() * 1e6 / shared.calls << " " << cpu / wall << "\n" << std::flush;
}

void RunRank(const nccl::Api& api, int rank, Meeting& meeting, Shared& shared) {
  Rank gpu(api, 0, rank, kRanks, kLargest);
  gpu.Join(meeting.NewId(gpu));
  for (uint32_t round = 1;; ++round) {
    if (rank == 0 && !(std::cin >> shared.bytes >> shared.calls >> shared.pause_ms))
      shared.calls = 0;
    shared.barrier.arrive_and_wait();
    if (shared.calls <= 0) break;
    if (shared.bytes < sizeof round || shared.bytes > kLargest) throw std::range_error("bad size");
    Measure(gpu, rank, round, shared);
  }
  gpu.Leave();
}

}  // namespace
}  // namespace nccl_gate::test

int main(int argc, char** argv) try {
  using namespace nccl_gate;
  if (argc != 2) throw std::invalid_argument("usage: net_all_reduce NCCL");
  const nccl::Api api = ValueOrThrow(nccl::Api::Load(argv[1]));
  test::Shared shared;
  return RunRanks(RankKind::kThreads, test::kRanks,
                  [&](int rank, Meeting& meeting) { test::RunRank(api, rank, meeting, shared); });
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
