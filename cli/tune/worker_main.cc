// nccl-gate-tune-worker SOCKET NCCL TUNER MAX_BYTES USUAL_CHANNELS [DEVICE...]
//
// The measuring process of `nccl-gate tune`. It sends a Greeting, and then a Measurement for each
// Batch until the socket closes. On a failure the last line of its standard error says why.

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <functional>
#include <numeric>
#include <set>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "cli/common/exit_status.h"
#include "cli/ranks/rank_processes.h"
#include "cli/tune/batch_runner.h"
#include "cli/tune/long_check.h"
#include "core/base/file.h"
#include "core/base/text.h"
#include "core/ipc/descriptor_passing.h"
#include "core/profile/store.h"
#include "nccl_gate/nccl_gate.h"

namespace nccl_gate::tune {
namespace {

constexpr int kMostRanks = 128;

[[noreturn]] void Fail(std::string_view reason, int status = cli::kExitCannotWork) {
  std::fputs(absl::StrCat("\n", reason, "\n").c_str(), stderr);
  _exit(status);
}

template <typename Number>
Number Argument(const char* text) {
  Number number = 0;
  if (!absl::SimpleAtoi(text, &number)) Fail(absl::StrCat("bad number ", text), cli::kExitBadInput);
  return number;
}

// In a child, because a process that has started CUDA cannot fork its ranks.
int CountGpus() {
  int& visible = SharedWithChildren<int>();
  const int status = RunRanks(RankKind::kProcesses, 1, [&](int, Meeting&) {
    const Driver driver = ValueOrThrow(Driver::Load());
    ThrowIfFailed(driver.Check(driver.cuInit(0), "cuInit"));
    ThrowIfFailed(driver.Check(driver.cuDeviceGetCount(&visible), "cuDeviceGetCount"));
  });
  if (status != 0) _exit(cli::kExitCannotWork);
  return visible;
}

// So that the profile is tied to the links of these GPUs alone.
void HideOtherGpus(std::vector<int>& devices, int visible) {
  const std::set used(devices.begin(), devices.end());
  if (used.size() < 2 || std::ssize(used) == visible) return;
  const char* listed = std::getenv("CUDA_VISIBLE_DEVICES");
  const std::vector<std::string> names = absl::StrSplit(listed == nullptr ? "" : listed, ',');
  const std::string kept = absl::StrJoin(used, ",", [&](std::string* out, int device) {
    *out += listed == nullptr ? absl::StrCat(device) : names.at(device);
  });
  setenv("CUDA_VISIBLE_DEVICES", kept.c_str(), 1);
  for (int& device : devices)
    device = static_cast<int>(std::distance(used.begin(), used.find(device)));
}

std::vector<int> ChooseDevices(std::vector<int> devices) {
  const int visible = CountGpus();
  for (const int device : devices) {
    if (device >= 0 && device < visible) continue;
    Fail(absl::StrCat("there is no GPU ", device, " among the ", visible, " visible"),
         cli::kExitBadInput);
  }
  if (devices.empty()) {
    devices.resize(visible);
    std::iota(devices.begin(), devices.end(), 0);
  }
  if (devices.size() < 2) Fail("there is nothing to tune with fewer than two GPUs");
  if (devices.size() > kMostRanks)
    Fail(absl::StrCat("there can be at most ", kMostRanks, " ranks"), cli::kExitBadInput);
  HideOtherGpus(devices, visible);
  return devices;
}

void BeginExperiment(const char* tuner_library, tuner::Experiment& experiment) {
  void* library = dlopen(tuner_library, RTLD_NOW);
  void* begin = library == nullptr ? nullptr : dlsym(library, tuner::kBeginExperimentSymbol);
  if (begin == nullptr) Fail(dlerror());
  reinterpret_cast<tuner::BeginExperiment*>(begin)(&experiment);
}

// No call tells how many channels NCCL has made, or over what. Returns the log's path.
std::string StartInitLog() {
  std::string path = absl::StrCat("/proc/self/fd/", memfd_create("nccl-log", MFD_CLOEXEC));
  setenv("NCCL_DEBUG", "INFO", 1);
  setenv("NCCL_DEBUG_SUBSYS", "INIT", 1);
  setenv("NCCL_DEBUG_FILE", path.c_str(), 1);
  return path;
}

Transport ReadTransport(const std::string& path) {
  const std::string log = ReadFile(path, 64 * kMiB).value_or("");
  Transport transport = {.uses_shm = absl::StrContains(log, " via SHM")};
  if (const size_t end = log.find(" coll channels"); end != std::string::npos) {
    const size_t start = log.rfind(' ', end - 1) + 1;
    if (!absl::SimpleAtoi(log.substr(start, end - start), &transport.channels))
      transport.channels = 0;
  }
  return transport;
}

// What the ranks share. Rank 0 also talks to the parent, while the others wait for it.
struct Team {
  void Serve(Rank& rank, Meeting& meeting, const std::string& log,
             const std::vector<tuner::HostRange>& host_ranges) {
    rank.Join(meeting.NewId(rank));
    BatchRunner runner(rank, meeting, experiment);
    // NCCL may connect only now.
    runner.Run({Collective::kAllReduce, 8, {}, 1, false, {ElementType::kFloat, Launch::kEager}});
    uses_shm[rank.index] = ReadTransport(log).uses_shm;
    meeting.AwaitAll();
    if (rank.index == 0) Greet(ReadTransport(log).channels, rank.comm);
    std::optional<LongCheck> long_check;
    for (;;) {
      if (rank.index == 0) ReceiveBatch();
      meeting.AwaitAll();
      if (!has_batch) break;
      if (batch.checked_series != 0 && !long_check) long_check.emplace(rank, meeting, host_ranges);
      measurements[rank.index] =
          batch.checked_series != 0 ? long_check->Run(batch.checked_series) : runner.Run(batch);
      meeting.AwaitAll();
      if (rank.index == 0) SendMeasurement(rank.count);
    }
    // A graph keeps its communicator alive.
    runner.DropGraphs();
    rank.Leave();
  }

  void Greet(int channels, ncclComm_t comm) const {
    if (!experiment.attached) Fail("the tuner is not active; NCCL_GATE_MODE must be fix or strict");
    const bool any_uses_shm = std::ranges::any_of(uses_shm, std::identity());
    const auto uses_host_all_reduce = reinterpret_cast<decltype(&ncclGateUsesHostAllReduce)>(
        dlsym(RTLD_DEFAULT, "ncclGateUsesHostAllReduce"));
    SendValue(socket, Greeting{experiment.fingerprint,
                               {channels, any_uses_shm},
                               experiment.has_profiles_settings,
                               uses_host_all_reduce != nullptr && uses_host_all_reduce(comm) != 0});
  }

  void ReceiveBatch() {
    has_batch = ReceiveValue(socket, batch);
    experiment.strategy = batch.strategy;
  }

  void SendMeasurement(int ranks) const {
    Measurement all = measurements[0];
    for (const Measurement& one : std::span(measurements).first(ranks)) {
      all.microseconds = std::max(all.microseconds, one.microseconds);
      all.correct = all.correct && one.correct;
    }
    SendValue(socket, all);
  }

  int socket;
  tuner::Experiment experiment;
  bool has_batch;
  Batch batch;
  std::array<bool, kMostRanks> uses_shm;
  std::array<Measurement, kMostRanks> measurements;
};

int Work(const std::vector<char*>& arguments) {
  if (arguments.size() < 5) Fail("this program is run by `nccl-gate tune`", cli::kExitBadInput);
  Team& team = SharedWithChildren<Team>();
  team.socket = Argument<int>(arguments[0]);
  const auto max_bytes = Argument<uint64_t>(arguments[3]);
  team.experiment.usual_channels = Argument<int>(arguments[4]);
  std::vector<int> devices(arguments.size() - 5);
  std::transform(arguments.begin() + 5, arguments.end(), devices.begin(), Argument<int>);
  fcntl(team.socket, F_SETFD, FD_CLOEXEC);
  // In its own process group, it does not get the user's Ctrl-C.
  prctl(PR_SET_PDEATHSIG, SIGKILL);

  devices = ChooseDevices(devices);
  const absl::StatusOr<nccl::Api> nccl = nccl::Api::Load(arguments[1]);
  if (!nccl.ok()) Fail(nccl.status().message(), cli::kExitBadInput);
  BeginExperiment(arguments[2], team.experiment);

  const std::vector<tuner::HostRange> host_ranges =
      tuner::ReadProfile(tuner::NamedProfile()).value_or(tuner::Profile()).host_all_reduce;
  const int size = static_cast<int>(devices.size());
  const size_t capacity = std::max<size_t>(max_bytes / sizeof(float) + 1, size) * sizeof(float);
  // Servers have a process for each rank. Processes that share a GPU would take turns on it.
  const bool shares_gpu = ShareAGpu(devices);
  const std::string common_log = shares_gpu ? StartInitLog() : "";
  return RunRanks(shares_gpu ? RankKind::kThreads : RankKind::kProcesses, size,
                  [&](int index, Meeting& meeting) {
                    const std::string log = shares_gpu ? common_log : StartInitLog();
                    Rank rank(*nccl, devices[index], index, size, capacity);
                    team.Serve(rank, meeting, log, host_ranges);
                  });
}

}  // namespace
}  // namespace nccl_gate::tune

int main(int argc, char** argv) try {
  return nccl_gate::tune::Work({argv + 1, argv + argc});
} catch (const std::exception& error) {
  nccl_gate::tune::Fail(error.what());
}
