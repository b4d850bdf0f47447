// usage: host_soak synchronised|hasty|pipelined|copied RANKS:SUMS...
// Runs several communicators at once on GPU 0, with threads for ranks, or with processes
// where they would hang in each other's queues of copies. Each does its all-reduces,
// of changing data, sizes, types and forms, with ranks delayed at random. The GPU compares every
// element on every rank with the same foretold bits. Each rank prints a line of JSON.

#include <cmath>
#include <cstdio>
#include <deque>
#include <random>

#include "absl/strings/str_cat.h"
#include "cli/ranks/captured_work.h"
#include "cli/ranks/rank_processes.h"
#include "collectives/engine/join.h"
#include "tests/collectives/engine/soak_step.h"
#include "tests/support/local_channel.h"

namespace nccl_gate::allreduce {
namespace {

constexpr size_t kCapacity = 1 << 20;
constexpr size_t kBufferBytes = kCapacity + 256;
constexpr unsigned kSumsInSeries = 250;
constexpr unsigned kGraphs = 24;
constexpr unsigned kEagerEvery = 50;

struct Seat {
  pid_t job;
  int communicator;
  int rank;
  int ranks;
  unsigned sums;
  tuner::HostForm last_form;  // It uses all up to this one.
};

class Soaker {
 public:
  Soaker(const Seat& seat, const char* ptx) : seat_(seat) {
    CUcontext context = nullptr;
    CUmodule module = nullptr;
    ThrowIfFailed(NCCL_GATE_CHECKED(driver_, cuInit, 0));
    ThrowIfFailed(NCCL_GATE_CHECKED(driver_, cuDevicePrimaryCtxRetain, &context, 0));
    ThrowIfFailed(NCCL_GATE_CHECKED(driver_, cuCtxSetCurrent, context));
    ThrowIfFailed(NCCL_GATE_CHECKED(driver_, cuStreamCreate, &stream_, CU_STREAM_NON_BLOCKING));
    ThrowIfFailed(NCCL_GATE_CHECKED(driver_, cuModuleLoadData, &module, kSoakKernels));
    ThrowIfFailed(NCCL_GATE_CHECKED(driver_, cuModuleGetFunction, &step_, module, "Step"));
    ThrowIfFailed(NCCL_GATE_CHECKED(driver_, cuMemAlloc, &buffers_, 4 * kBufferBytes));
    ThrowIfFailed(NCCL_GATE_CHECKED(driver_, cuMemAlloc, &counters_, sizeof(SoakCounters)));
    ThrowIfFailed(NCCL_GATE_CHECKED(driver_, cuMemsetD32Async, counters_, 0,
                                    sizeof(SoakCounters) / 4, stream_));
    const EngineOptions options = {.rank = seat.rank,
                                   .ranks = seat.ranks,
                                   .capacity = kCapacity,
                                   .has_pipeline = seat.last_form >= tuner::HostForm::kPipelined,
                                   .has_copy_engines = seat.last_form >= tuner::HostForm::kCopied,
                                   .ptx = ptx};
    const std::string key = absl::StrCat(seat.job, " ", seat.communicator);
    const auto channel = test::JoinOnHost(key, seat.rank, seat.ranks);
    engine_ = ValueOrThrow(
        Engine::Open(driver_, ValueOrThrow(ShareExchange(*channel, options)), options));
    for (unsigned i = 0; i < kGraphs; ++i)
      graphs_.emplace_back(driver_, stream_, [&] { EnqueueSeries(); });
  }

  void Run() {
    for (unsigned series = 1; (series - 1) * kSumsInSeries < seat_.sums; ++series) {
      ThrowIfFailed(NCCL_GATE_CHECKED(driver_, cuMemsetD32Async, counters_, series, 1, stream_));
      if (series % kEagerEvery == 2) {
        EnqueueSeries();
      } else {
        graphs_[shared_() % kGraphs].Launch(stream_);
      }
      // Without spinning, since there may be fewer CPUs than ranks.
      while (driver_.cuStreamQuery(stream_) == CUDA_ERROR_NOT_READY) usleep(100);
    }
  }

  void Report() const {
    SoakCounters counters = {};
    ThrowIfFailed(NCCL_GATE_CHECKED(driver_, cuMemcpyDtoH, &counters, counters_, sizeof counters));
    std::printf(
        "{\"rank\": %d, \"ranks\": %d, \"sums\": %u, \"elements\": %llu, \"wrong\": %llu}\n",
        seat_.rank, seat_.ranks, counters.sums, counters.elements, counters.wrong);
  }

 private:
  SoakBuffer ChooseBuffer(unsigned number) {
    const auto type = static_cast<unsigned>(shared_() % kElementTypes.size());
    const size_t width = SizeOf(kElementTypes[type]);
    const double most = shared_() % 64 == 0 ? kCapacity : 32 << 10;
    const double bytes = std::pow(most, std::uniform_real_distribution<double>(0.1, 1)(shared_));
    const auto at = [&](size_t buffer) {
      const size_t skew = own_() % 4 == 0 ? own_() % 8 * width : 0;
      return reinterpret_cast<unsigned char*>(buffers_ + (number % 2 * 2 + buffer) * kBufferBytes +
                                              skew);
    };
    unsigned char* input = at(0);
    return {input, own_() % 2 == 0 ? input : at(1), type,
            std::max(static_cast<unsigned>(bytes) / static_cast<unsigned>(width), 1U), number};
  }

  void EnqueueSeries() {
    SoakStep step = {{},
                     {},
                     reinterpret_cast<SoakCounters*>(counters_),
                     static_cast<unsigned>(seat_.rank),
                     static_cast<unsigned>(seat_.ranks)};
    for (unsigned number = 0;; ++number) {
      step.checked = step.filled;
      step.filled = number < kSumsInSeries ? ChooseBuffer(number) : SoakBuffer();
      void* parameters[] = {&step};
      const unsigned blocks =
          std::min(1 + std::max(step.checked.elements, step.filled.elements) / 512, 32U);
      ThrowIfFailed(NCCL_GATE_CHECKED(driver_, cuLaunchKernel, step_, blocks, 1, 1, 256, 1, 1, 0,
                                      stream_, parameters, nullptr));
      if (number == kSumsInSeries) return;
      const ElementType type = kElementTypes[step.filled.type];
      const AllReduce sum = {reinterpret_cast<CUdeviceptr>(step.filled.input),
                             reinterpret_cast<CUdeviceptr>(step.filled.output),
                             step.filled.elements * SizeOf(type), type};
      // The blocks of all ranks must fit on the GPU together.
      const tuner::HostShape shape = {
          static_cast<tuner::HostForm>(shared_() % (static_cast<unsigned>(seat_.last_form) + 1)),
          shared_() % 2 ? 16 : 5};
      ThrowIfFailed(engine_->Enqueue(sum, shape, stream_));
    }
  }

  const Seat seat_;
  const Driver driver_ = ValueOrThrow(Driver::Load());
  std::mt19937 shared_{static_cast<unsigned>(seat_.communicator)};
  std::mt19937 own_{static_cast<unsigned>(100 + seat_.communicator * 8 + seat_.rank)};
  CUstream stream_ = nullptr;
  CUfunction step_ = nullptr;
  CUdeviceptr buffers_ = 0;
  CUdeviceptr counters_ = 0;
  std::unique_ptr<Engine> engine_;
  std::deque<CapturedWork> graphs_;
};

int Main(const std::vector<std::string>& words) {
  const char* ptx = words.at(0) == "hasty" ? kSoakKernels : kKernels;
  const tuner::HostForm last_form = words[0] == "copied"      ? tuner::HostForm::kCodedCopied
                                    : words[0] == "pipelined" ? tuner::HostForm::kCoded
                                                              : tuner::HostForm::kPerPeer;
  std::vector<Seat> seats;
  for (int i = 1; i < std::ssize(words); ++i) {
    const int ranks = std::stoi(words[i]);
    const auto sums = static_cast<unsigned>(std::stoul(words[i].substr(words[i].find(':') + 1)));
    for (int rank = 0; rank < ranks; ++rank)
      seats.push_back({getpid(), i, rank, ranks, sums, last_form});
  }
  // Streams that share a queue of the GPU would wait for each other.
  const RankKind kind = words[0] == "copied" ? RankKind::kProcesses : RankKind::kThreads;
  if (kind == RankKind::kThreads) setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 1);
  return RunRanks(kind, static_cast<int>(seats.size()), [&](int index, Meeting& meeting) {
    Soaker soaker(seats[index], ptx);
    meeting.AwaitAll();
    soaker.Run();
    meeting.AwaitAll();
    soaker.Report();
    meeting.AwaitAll();
  });
}

}  // namespace
}  // namespace nccl_gate::allreduce

int main(int argc, char** argv) try {
  return nccl_gate::allreduce::Main({argv + 1, argv + argc});
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
