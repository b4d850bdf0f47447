#include "tests/ranks/scenarios.h"

#include <dlfcn.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <fstream>
#include <thread>
#include <vector>

#include "absl/strings/match.h"
#include "core/base/file.h"
#include "tests/ranks/descriptors.h"
#include "tests/ranks/graph.h"

namespace nccl_gate::test {
namespace {

using namespace std::chrono_literals;

template <typename Function>
Function* Find(void* library, const char* name) {
  void* function = dlsym(library, name);
  if (function == nullptr) throw std::runtime_error(std::string("no ") + name);
  return reinterpret_cast<Function*>(function);
}

// Ranks that share a GPU must not copy or free memory while one's kernel waits for the other's.
void Sums(const Stage& stage, size_t bytes, auto enqueue) {
  stage.rank.Refill(bytes);
  stage.meeting.AwaitAll();
  enqueue();
  stage.rank.Wait();
  stage.meeting.AwaitAll();
  stage.rank.Verify({bytes});
}

void Sums(const Stage& stage, size_t bytes) {
  Sums(stage, bytes, [&] { stage.rank.Enqueue({bytes}); });
}

void Eager(const Stage& stage) {
  for (const size_t bytes : {sizeof(float), 64 * kKiB, kLargestAllReduce}) Sums(stage, bytes);
}

void ReplayGraph(const Stage& stage, int replays) {
  LargeGraph graph(stage.rank, stage.kind == RankKind::kThreads
                                   ? CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
                                   : CU_STREAM_CAPTURE_MODE_GLOBAL);
  stage.meeting.AwaitAll();
  if (replays > 0) graph.Instantiate();
  for (int i = 0; i < replays; ++i) Sums(stage, LargeGraph::kBytes, [&] { graph.Launch(); });
}

// The second graph gets the memory that NCCL frees for the first.
void Graph(const Stage& stage) {
  for (int round = 0; round < 2; ++round) {
    ReplayGraph(stage, 2 - round);
    Sums(stage, kKiB);
  }
}

void Again(const Stage& stage) {
  stage.meeting.AwaitAll();
  stage.rank.Leave();
  stage.rank.Join(stage.meeting.NewId(stage.rank));
  Sums(stage, kMiB);
}

// Runs `body` on a second communicator, while the first stays alive.
void WithAnother(const Stage& stage, auto create, auto body) {
  ncclComm_t first = stage.rank.comm;
  create();
  body();
  stage.meeting.AwaitAll();
  stage.rank.Leave();
  stage.rank.comm = first;
}

void Nest(const Stage& stage, int more) {
  Sums(stage, kMiB);
  if (more == 0) return;
  WithAnother(
      stage, [&] { stage.rank.Join(stage.meeting.NewId(stage.rank)); },
      [&] { Nest(stage, more - 1); });
}

void Split(const Stage& stage) {
  Rank& rank = stage.rank;
  WithAnother(
      stage,
      [&] {
        rank.Check(rank.nccl.CommSplit(rank.comm, 0, rank.index, &rank.comm, nullptr),
                   "ncclCommSplit");
      },
      [&] { Sums(stage, kMiB); });
}

// An uneven all-gather is written like this, and NCCL asks a tuner about it as one.
void Broadcasts(const Stage& stage) {
  const Rank& rank = stage.rank;
  constexpr size_t kWords = kMiB / sizeof(uint32_t);
  rank.Check(rank.driver.cuMemsetD32(rank.input, 1 + rank.index, kWords), "cuMemsetD32");
  rank.Check(rank.driver.cuCtxSynchronize(), "cuCtxSynchronize");
  stage.meeting.AwaitAll();
  rank.Check(rank.nccl.GroupStart(), "ncclGroupStart");
  for (int root = 0; root < rank.count; ++root) {
    rank.Check(rank.nccl.Broadcast(Pointer(rank.input), Pointer(rank.output + root * kMiB), kWords,
                                   ncclInt32, root, rank.comm, rank.stream),
               "ncclBroadcast");
  }
  rank.Check(rank.nccl.GroupEnd(), "ncclGroupEnd");
  rank.Wait();
  stage.meeting.AwaitAll();
  std::vector<uint32_t> words(rank.count * kWords);
  rank.Check(rank.driver.cuMemcpyDtoH(words.data(), rank.output, rank.count * kMiB),
             "cuMemcpyDtoH");
  for (size_t i = 0; i < words.size(); ++i) {
    if (words[i] != 1 + i / kWords) throw std::runtime_error("a broadcast is wrong");
  }
}

ncclComm_t StartNonBlocking(const Rank& rank, const ncclUniqueId& id) {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  ncclComm_t comm = nullptr;
  const ncclResult_t result =
      rank.nccl.CommInitRankConfig(&comm, rank.count, id, rank.index, &config);
  if (result != ncclInProgress) rank.Check(result, "ncclCommInitRankConfig");
  return comm;
}

// Rank 0 gives up on a communicator that no one else joins.
void AbortInit(const Stage& stage) {
  const ncclUniqueId id = stage.meeting.NewId(stage.rank);
  if (stage.rank.index == 0) {
    ncclComm_t comm = StartNonBlocking(stage.rank, id);
    std::this_thread::sleep_for(300ms);
    stage.rank.nccl.CommAbort(comm);
  }
  Again(stage);
}

// The last rank dies in a collective, and the others abort. Nothing can follow this.
void LoseRank(const Stage& stage) {
  const Rank& rank = stage.rank;
  stage.meeting.AwaitAll();
  rank.Enqueue({kLargestAllReduce});
  // Like a kill, this runs no clean-up; unlike one, it lets the launcher wait for the others.
  if (rank.index == rank.count - 1) _exit(0);
  // The first may have ended in time. This one cannot.
  rank.Enqueue({kLargestAllReduce});
  std::this_thread::sleep_for(500ms);
  if (rank.driver.cuStreamQuery(rank.stream) != CUDA_ERROR_NOT_READY) {
    throw std::runtime_error("the collective is not waiting for the lost rank");
  }
  rank.Check(rank.nccl.CommAbort(rank.comm), "ncclCommAbort");
  rank.Wait();
  std::puts("aborted");
  std::fflush(nullptr);
  _exit(0);
}

// Windows have a second pool, which NCCL frees with cudaFreeAsync.
void Window(const Stage& stage) {
  const Rank& rank = stage.rank;
  constexpr int kSymmetric = 1;
  void* memory = nullptr;
  rank.Check(rank.nccl.MemAlloc(&memory, 2 * kMiB), "ncclMemAlloc");
  for (int round = 0; round < 2; ++round) {
    void* window = nullptr;
    rank.Check(Find<ncclResult_t(ncclComm_t, void*, size_t, void**, int)>(
                   rank.nccl.handle, "ncclCommWindowRegister")(rank.comm, memory, 2 * kMiB, &window,
                                                               kSymmetric),
               "ncclCommWindowRegister");
    if (window == nullptr) throw std::runtime_error("NCCL made no window");
    stage.meeting.AwaitAll();
    rank.Check(Find<ncclResult_t(ncclComm_t, void*)>(rank.nccl.handle, "ncclCommWindowDeregister")(
                   rank.comm, window),
               "ncclCommWindowDeregister");
    stage.meeting.AwaitAll();
  }
  rank.Check(rank.nccl.MemFree(memory), "ncclMemFree");
}

// What the program gets when it asks the driver for a pool itself.
void OwnPool(const Stage& stage) {
  const CUmemPoolProps properties{.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                                  .location = {CU_MEM_LOCATION_TYPE_DEVICE, 0}};
  CUmemoryPool pool = nullptr;
  std::printf("own pool: %d\n", stage.rank.driver.cuMemPoolCreate(&pool, &properties));
}

// The kernel maps and drops a library's clean pages several MiB at a time, whatever the program
// does.
size_t ResidentBytesBesideLibraries() {
  std::ifstream mappings("/proc/self/smaps");
  size_t kib = 0;
  bool is_library = false;
  for (std::string line; std::getline(mappings, line);) {
    if (line.find(' ') < line.find(':')) is_library = absl::StrContains(line, ".so");
    if (line.starts_with(is_library ? "Anonymous:" : "Rss:"))
      kib += std::stoul(line.substr(line.find(':') + 1));
  }
  return kib * kKiB;
}

// The other ranks do nothing meanwhile, since as threads they would count too.
void PrintUsage(const Stage& stage) {
  stage.meeting.AwaitAll();
  if (stage.rank.index == 0) {
    const size_t descriptors = CountKeptDescriptors();
    size_t free = 0;
    size_t total = 0;
    stage.rank.Check(stage.rank.driver.cuMemGetInfo(&free, &total), "cuMemGetInfo");
    std::printf("usage %zu %zu %zu\n", total - free, ResidentBytesBesideLibraries(), descriptors);
    std::fflush(stdout);
  }
  stage.meeting.AwaitAll();
}

// Prints the device memory, resident memory and descriptors after each fifth.
void Soak(const Stage& stage, int cycles, auto cycle) {
  for (int done = 1; done <= cycles; ++done) {
    cycle(done);
    if (done % (cycles / 5) == 0) PrintUsage(stage);
  }
}

void KillAll(const Stage& stage) {
  stage.meeting.AwaitAll();
  kill(getpid(), SIGKILL);
}

}  // namespace

const std::map<std::string, void (*)(const Stage&)>& Scenarios() {
  static const std::map<std::string, void (*)(const Stage&)> scenarios = {
      {"eager", Eager},
      {"graph", Graph},
      {"again", Again},
      {"second", [](const Stage& stage) { Nest(stage, 1); }},
      {"forty", [](const Stage& stage) { Nest(stage, 39); }},
      {"split", Split},
      {"broadcasts", Broadcasts},
      {"abort-init", AbortInit},
      {"lose-rank", LoseRank},
      {"window", Window},
      {"own-pool", OwnPool},
      {"usage", PrintUsage},
      {"kill", KillAll},
      {"soak-communicators",
       [](const Stage& stage) {
         Soak(stage, 200, [&](int) {
           Again(stage);
           ReplayGraph(stage, 1);
         });
       }},
      {"soak-graphs",
       [](const Stage& stage) {
         Soak(stage, 5000, [&](int done) { ReplayGraph(stage, done % 100 == 0 ? 1 : 0); });
       }},
  };
  return scenarios;
}

}  // namespace nccl_gate::test
