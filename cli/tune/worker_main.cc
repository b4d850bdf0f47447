// nccl-gate-tune-worker SOCKET NCCL TUNER MAX_BYTES [DEVICE...]
//
// The measuring process of `nccl-gate tune`, with a thread for each rank. It sends its
// PlainCircumstances, and then a Measurement for each Batch until the socket closes. On a failure
// the last line of its standard error says why.

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/prctl.h>

#include <algorithm>
#include <barrier>
#include <csignal>
#include <cstdio>
#include <numeric>
#include <thread>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "cli/command.h"
#include "cli/tune/rank.h"
#include "core/base/descriptor_passing.h"

namespace nccl_gate::tune {
namespace {

// At once: the other ranks may be waiting for this one inside NCCL.
[[noreturn]] void Fail(std::string_view reason, int status = cli::kExitCannotWork) {
  std::fputs(absl::StrCat("\n", reason, "\n").c_str(), stderr);
  _exit(status);
}

void Require(const absl::Status& status) {
  if (!status.ok()) Fail(status.message());
}

template <typename Value>
Value Require(absl::StatusOr<Value> value) {
  Require(value.status());
  return *std::move(value);
}

template <typename Number>
Number Argument(const char* text) {
  Number number = 0;
  if (!absl::SimpleAtoi(text, &number)) Fail(absl::StrCat("bad number ", text), cli::kExitBadInput);
  return number;
}

std::vector<int> ChooseDevices(const Driver& driver, std::vector<int> devices) {
  int visible = 0;
  Require(driver.Check(driver.cuInit(0), "cuInit"));
  Require(driver.Check(driver.cuDeviceGetCount(&visible), "cuDeviceGetCount"));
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
  return devices;
}

void BeginTrial(const char* tuner_library, tuner::Trial& trial) {
  void* library = dlopen(tuner_library, RTLD_NOW);
  void* begin = library == nullptr ? nullptr : dlsym(library, tuner::kBeginTrialSymbol);
  if (begin == nullptr) Fail(dlerror());
  reinterpret_cast<tuner::BeginTrial*>(begin)(&trial);
}

// Rank 0 also talks to the parent, while the others wait at a barrier.
class Team {
 public:
  Team(int socket, tuner::Trial& trial, const nccl::UniqueId& id, int size)
      : socket_(socket), trial_(trial), id_(id), barrier_(size), measurements_(size) {}

  void Serve(Rank& rank, int index) {
    barrier_.arrive_and_wait();
    Require(rank.Join(id_));
    barrier_.arrive_and_wait();
    if (index == 0) SendCircumstances();
    for (;;) {
      if (index == 0) ReceiveBatch();
      barrier_.arrive_and_wait();
      if (!has_batch_) break;
      measurements_[index] = Measure(rank);
      barrier_.arrive_and_wait();
      if (index == 0) SendMeasurement();
    }
    Require(rank.Leave());
  }

 private:
  Measurement Measure(Rank& rank) {
    if (!batch_.check) return {Require(rank.Run(batch_))};
    Require(rank.ClearOutput(batch_));
    barrier_.arrive_and_wait();
    const double microseconds = Require(rank.Run(batch_));
    barrier_.arrive_and_wait();
    return {microseconds, Require(rank.OutputIsCorrect(batch_))};
  }

  void SendCircumstances() {
    if (!trial_.attached) Fail("the tuner is not active; NCCL_GATE_MODE must be fix or strict");
    SendValue(socket_, trial_.circumstances);
  }

  void ReceiveBatch() {
    has_batch_ = ReceiveValue(socket_, batch_);
    trial_.strategy = batch_.strategy;
  }

  void SendMeasurement() {
    Measurement all = {.offered = trial_.offered, .taken = trial_.taken};
    for (const Measurement& one : measurements_) {
      all.microseconds = std::max(all.microseconds, one.microseconds);
      all.correct = all.correct && one.correct;
    }
    SendValue(socket_, all);
  }

  int socket_;
  tuner::Trial& trial_;
  nccl::UniqueId id_;
  std::barrier<> barrier_;
  bool has_batch_ = false;
  Batch batch_ = {};
  std::vector<Measurement> measurements_;
};

void Work(const std::vector<char*>& arguments) {
  if (arguments.size() < 4) Fail("this program is run by `nccl-gate tune`", cli::kExitBadInput);
  const int socket = Argument<int>(arguments[0]);
  const auto max_bytes = Argument<uint64_t>(arguments[3]);
  std::vector<int> devices(arguments.size() - 4);
  std::transform(arguments.begin() + 4, arguments.end(), devices.begin(), Argument<int>);
  fcntl(socket, F_SETFD, FD_CLOEXEC);
  // In its own process group, it does not get the user's Ctrl-C.
  prctl(PR_SET_PDEATHSIG, SIGKILL);

  const absl::StatusOr<nccl::Api> nccl = nccl::Api::Load(arguments[1]);
  if (!nccl.ok()) Fail(nccl.status().message(), cli::kExitBadInput);
  const Driver driver = Require(Driver::Load());
  devices = ChooseDevices(driver, devices);
  tuner::Trial trial;
  BeginTrial(arguments[2], trial);
  nccl::UniqueId id = {};
  Require(nccl->Check(nccl->GetUniqueId(&id), "ncclGetUniqueId"));

  const int size = static_cast<int>(devices.size());
  Team team(socket, trial, id, size);
  std::vector<std::jthread> threads;
  threads.reserve(size);
  for (int index = 0; index < size; ++index) {
    threads.emplace_back([&, index] {
      Rank rank(driver, *nccl, index, size);
      Require(rank.Allocate(devices[index], max_bytes));
      team.Serve(rank, index);
    });
  }
}

}  // namespace
}  // namespace nccl_gate::tune

int main(int argc, char** argv) try {
  nccl_gate::tune::Work({argv + 1, argv + argc});
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "\n%s\n", error.what());
  return nccl_gate::cli::kExitCannotWork;
}
