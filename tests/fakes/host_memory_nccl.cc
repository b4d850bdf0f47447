// An NCCL on host memory, for ranks that are threads or forks of the process that loaded it. It
// takes its settings as the real one does, asks its tuner and computes the result.
//
//   TREE_FAULT=wrong, hang or crash   the tree algorithm fails that way
//   WRONG_WITH=NAME                   all sums are wrong in a communicator that has this setting
//   TEST_NCCL_VERSION=22809           its release; before 2.30.3 it caches every setting
//   TEST_CALLS=FILE                   gets a line for each communicator and each kind of call
//   SLOW_SUMS=1                       every collective takes 20 ms longer

#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <map>
#include <mutex>
#include <set>
#include <string_view>
#include <thread>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "cli/ranks/elements.h"
#include "core/nccl/releases.h"
#include "tests/fakes/host_memory_stream.h"
#include "tests/fakes/tuner_host.h"

using nccl_gate::ElementType;
using nccl_gate::tuner::Collective;

struct ncclComm {
  size_t rank;
  size_t size;
  ncclConfig_t config;
  bool is_always_wrong = false;
  std::optional<nccl_gate::test::TunerHost> tuner;
};

namespace {

constexpr size_t kMostRanks = 4;
constexpr size_t kLargestInput = (size_t{64} << 20) + 4;

struct Exchange {
  std::atomic<size_t> arrivals;
  int colours[kMostRanks];
  std::byte inputs[kMostRanks][kLargestInput];
};
Exchange& exchange =
    *static_cast<Exchange*>(mmap(nullptr, sizeof(Exchange), PROT_READ | PROT_WRITE,
                                 MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));

std::mutex mutex;
thread_local int group_depth = 0;
thread_local std::vector<ncclComm*> grouped;

std::string Text(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

int Release() {
  const int chosen = std::atoi(Text("TEST_NCCL_VERSION").c_str());
  return chosen != 0 ? chosen : nccl_gate::nccl::Version(2, 30, 7);
}

const std::string& Uncached() {
  static const std::string names =
      Release() >= nccl_gate::nccl::since::kUncachedSettings ? Text("NCCL_NO_CACHE") : "";
  return names;
}

std::string Setting(const char* name) {
  if (absl::StrContains(Uncached(), name)) return Text(name);
  static std::map<std::string, std::string> cache;
  const std::lock_guard lock(mutex);
  return cache.try_emplace(name, Text(name)).first->second;
}

void Record(const std::string& line) {
  std::ofstream(Text("TEST_CALLS"), std::ios::app) << line + "\n";
}

void RecordOnce(const std::string& line) {
  static std::set<std::string> recorded;
  const std::lock_guard lock(mutex);
  if (recorded.insert(line).second) Record(line);
}

nccl_gate::tuner::Choice Choose(const ncclComm& comm, Collective collective, size_t bytes) {
  constexpr nccl_gate::test::Costs kCosts = {-1, -1, 30, 20, -1, 22, -1, -1, -1, -1, -1,
                                             -1, -1, -1, -1, -1, -1, -1, -1, -1, -1};
  if (!comm.tuner) return {nccl_gate::tuner::Algorithm::kRing, nccl_gate::tuner::Protocol::kLl};
  return comm.tuner->Ask({static_cast<int>(collective), bytes, 1, 0}, kCosts).choice.value();
}

void Initialise(ncclComm* comm) {
  const int channels =
      std::max({2, std::atoi(Setting("NCCL_MIN_NCHANNELS").c_str()), comm->config.minCTAs});
  std::string line = absl::StrCat(comm->size, " ranks: ", channels, " channels");
  for (const char* name :
       {"NCCL_BUFFSIZE", "NCCL_NTHREADS", "NCCL_SHM_LOCALITY", "NCCL_P2P_LEVEL"}) {
    if (!Setting(name).empty()) absl::StrAppend(&line, " ", name, "=", Setting(name));
  }
  const std::string wrong_with = Text("WRONG_WITH");
  comm->is_always_wrong = !wrong_with.empty() && !Setting(wrong_with.c_str()).empty();
  if (const std::string tuner = Text("NCCL_TUNER_PLUGIN"); !tuner.empty())
    comm->tuner.emplace(dlopen(tuner.c_str(), RTLD_NOW), 6, comm->size, 1);
  Record(absl::StrCat(line, "; 1 MiB by ", Describe(Choose(*comm, Collective::kAllReduce, 1 << 20)),
                      "; 1 GiB by ", Describe(Choose(*comm, Collective::kAllReduce, 1 << 30))));
  std::ofstream(Text("NCCL_DEBUG_FILE"))
      << "NCCL INFO " << channels << " coll channels\nChannel 00 : 0 -> 1 via SHM/direct\n";
}

ncclResult_t Create(ncclComm** comm, int size, int rank, const ncclConfig_t* config) {
  const ncclConfig_t defaults = NCCL_CONFIG_INITIALIZER;
  *comm = new ncclComm{static_cast<size_t>(rank), static_cast<size_t>(size),
                       config == nullptr ? defaults : *config};
  if (group_depth > 0) {
    grouped.push_back(*comm);
  } else {
    Initialise(*comm);
  }
  return ncclSuccess;
}

void AwaitAll(const ncclComm& comm) {
  const size_t all_here = (exchange.arrivals++ / comm.size + 1) * comm.size;
  while (exchange.arrivals < all_here) usleep(10);
}

// Whether the result is to be wrong.
bool InjectFault(const ncclComm& comm, nccl_gate::tuner::Choice choice) {
  const std::string fault = Text("TREE_FAULT");
  if (fault.empty() || choice.algorithm != nccl_gate::tuner::Algorithm::kTree)
    return comm.is_always_wrong;
  if (fault == "hang") pause();
  if (fault == "crash") raise(SIGKILL);
  return comm.rank == 1;
}

// The ranks whose inputs make up an element of the output, and where in those it lies.
struct Source {
  size_t first_rank;
  size_t end_rank;
  size_t position;
};

ncclResult_t Run(const ncclComm* comm, cudaStream_t stream, Collective collective,
                 ncclDataType_t nccl_type, const void* input, size_t inputs, void* output,
                 size_t outputs, const std::function<Source(size_t)>& source_of) {
  const ElementType type = nccl_type == ncclFloat32   ? ElementType::kFloat
                           : nccl_type == ncclFloat16 ? ElementType::kHalf
                                                      : ElementType::kBfloat16;
  const size_t width = SizeOf(type);
  const nccl_gate::tuner::Choice choice =
      Choose(*comm, collective, std::max(inputs, outputs) * width);
  const auto was_captured = std::make_shared<bool>(false);
  hostMemoryEnqueue(stream, [=] {
    RecordOnce(absl::StrCat(nccl_gate::kElementTypeNames[static_cast<int>(type)],
                            *was_captured ? " in a graph" : " eager", " in process ", getpid()));
    if (collective == Collective::kAllReduce && comm->rank == 0)
      RecordOnce(absl::StrCat("NCCL summed ", inputs * width, " bytes"));
    if (!Text("SLOW_SUMS").empty()) usleep(20'000);
    const bool wrong = InjectFault(*comm, choice);
    std::memcpy(exchange.inputs[comm->rank], input, inputs * width);
    AwaitAll(*comm);
    // Wrong by leaving the last element as it was, which is right unless it has been cleared.
    for (size_t i = 0; i + (wrong ? 1 : 0) < outputs; ++i) {
      const Source source = source_of(i);
      float sum = 0;
      for (size_t rank = source.first_rank; rank < source.end_rank; ++rank)
        sum += LoadElement(type, exchange.inputs[rank] + source.position * width);
      StoreElement(type, static_cast<uint32_t>(sum), static_cast<std::byte*>(output) + i * width);
    }
    AwaitAll(*comm);
  });
  *was_captured = true;
  return ncclSuccess;
}

}  // namespace

// By this the gate knows the file for an NCCL.
NCCL_GATE_EXPORT const char ncclBanner[] = "NCCL version 2.30.7+cuda13.0";

NCCL_GATE_EXPORT ncclResult_t ncclGetVersion(int* version) {
  *version = Release();
  return ncclSuccess;
}

NCCL_GATE_EXPORT const char* ncclGetErrorString(ncclResult_t) { return "invalid usage"; }

NCCL_GATE_EXPORT ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  static std::atomic<int> made;
  Uncached();
  *id = {};
  absl::StrCat(getpid(), " ", ++made).copy(id->internal, sizeof id->internal);
  return ncclSuccess;
}

NCCL_GATE_EXPORT ncclResult_t ncclParamGetParameter(const char*, const char** value, int* length) {
  *value = Uncached().c_str();
  *length = static_cast<int>(Uncached().size());
  return ncclSuccess;
}

NCCL_GATE_EXPORT ncclResult_t ncclGroupStart() {
  ++group_depth;
  return ncclSuccess;
}

NCCL_GATE_EXPORT ncclResult_t ncclGroupEnd() {
  if (--group_depth > 0) return ncclSuccess;
  // On threads of their own, as the real one does.
  std::vector<std::jthread> jobs;
  for (ncclComm* comm : std::exchange(grouped, {})) jobs.emplace_back(Initialise, comm);
  return ncclSuccess;
}

NCCL_GATE_EXPORT ncclResult_t ncclCommInitRank(ncclComm** comm, int size, ncclUniqueId, int rank) {
  return Create(comm, size, rank, nullptr);
}

NCCL_GATE_EXPORT ncclResult_t ncclCommInitRankConfig(ncclComm** comm, int size, ncclUniqueId,
                                                     int rank, ncclConfig_t* config) {
  return Create(comm, size, rank, config);
}

NCCL_GATE_EXPORT ncclResult_t ncclCommInitAll(ncclComm** comms, int size, const int*) {
  for (int rank = 0; rank < size; ++rank) Create(comms + rank, size, rank, nullptr);
  return ncclSuccess;
}

NCCL_GATE_EXPORT ncclResult_t ncclCommGrow(ncclComm* parent, int size, const ncclUniqueId*, int,
                                           ncclComm** comm, ncclConfig_t* config) {
  return Create(comm, size, static_cast<int>(parent->rank),
                config == nullptr ? &parent->config : config);
}

// The children keep the parent's order. Only one of them at a time may run NCCL's collectives.
NCCL_GATE_EXPORT ncclResult_t ncclCommSplit(ncclComm* parent, int colour, int, ncclComm** comm,
                                            ncclConfig_t* config) {
  exchange.colours[parent->rank] = colour;
  AwaitAll(*parent);
  const auto count = [&](size_t end) {
    return static_cast<int>(std::count(exchange.colours, exchange.colours + end, colour));
  };
  const int size = count(parent->size);
  const int rank = count(parent->rank);
  AwaitAll(*parent);
  *comm = nullptr;
  return colour == NCCL_SPLIT_NOCOLOR ? ncclSuccess : Create(comm, size, rank, config);
}

NCCL_GATE_EXPORT ncclResult_t ncclCommDestroy(ncclComm* comm) {
  delete comm;
  return ncclSuccess;
}

NCCL_GATE_EXPORT ncclResult_t ncclCommAbort(ncclComm* comm) {
  delete comm;
  return ncclSuccess;
}

NCCL_GATE_EXPORT ncclResult_t ncclCommCount(ncclComm* comm, int* count) {
  *count = static_cast<int>(comm->size);
  return ncclSuccess;
}

NCCL_GATE_EXPORT ncclResult_t ncclCommUserRank(ncclComm* comm, int* rank) {
  *rank = static_cast<int>(comm->rank);
  return ncclSuccess;
}

NCCL_GATE_EXPORT ncclResult_t ncclCommCuDevice(ncclComm*, int* gpu) {
  *gpu = 0;
  return ncclSuccess;
}

NCCL_GATE_EXPORT ncclResult_t ncclAllReduce(const void* input, void* output, size_t count,
                                            ncclDataType_t type, ncclRedOp_t, ncclComm* comm,
                                            cudaStream_t stream) {
  return Run(comm, stream, Collective::kAllReduce, type, input, count, output, count,
             [=](size_t i) {
               return Source{0, comm->size, i};
             });
}

NCCL_GATE_EXPORT ncclResult_t ncclReduce(const void* input, void* output, size_t count,
                                         ncclDataType_t type, ncclRedOp_t, int root, ncclComm* comm,
                                         cudaStream_t stream) {
  const bool is_root = comm->rank == static_cast<size_t>(root);
  return Run(comm, stream, Collective::kReduce, type, input, count, output, is_root ? count : 0,
             [=](size_t i) {
               return Source{0, comm->size, i};
             });
}

NCCL_GATE_EXPORT ncclResult_t ncclBroadcast(const void* input, void* output, size_t count,
                                            ncclDataType_t type, int root, ncclComm* comm,
                                            cudaStream_t stream) {
  const auto from = static_cast<size_t>(root);
  return Run(comm, stream, Collective::kBroadcast, type, input, count, output, count,
             [=](size_t i) {
               return Source{from, from + 1, i};
             });
}

NCCL_GATE_EXPORT ncclResult_t ncclAllGather(const void* input, void* output, size_t count,
                                            ncclDataType_t type, ncclComm* comm,
                                            cudaStream_t stream) {
  return Run(comm, stream, Collective::kAllGather, type, input, count, output, count * comm->size,
             [=](size_t i) {
               return Source{i / count, i / count + 1, i % count};
             });
}

NCCL_GATE_EXPORT ncclResult_t ncclReduceScatter(const void* input, void* output, size_t count,
                                                ncclDataType_t type, ncclRedOp_t, ncclComm* comm,
                                                cudaStream_t stream) {
  return Run(comm, stream, Collective::kReduceScatter, type, input, count * comm->size, output,
             count, [=](size_t i) {
               return Source{0, comm->size, comm->rank * count + i};
             });
}
