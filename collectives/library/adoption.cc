#include "collectives/library/adoption.h"

#include <random>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "collectives/engine/join.h"
#include "collectives/library/communicators.h"
#include "core/base/thread.h"
#include "core/settings/variables.h"
#include "nccl_gate/nccl_gate.h"
#include "wrapper/next.h"

namespace nccl_gate::allreduce {
namespace {

// The variable wins over the configuration.
bool IsNonBlocking(const ncclConfig_t* config) {
  const std::string chosen = Variable("NCCL_COMM_BLOCKING");
  return chosen == "0" || (chosen != "1" && config != nullptr && config->blocking == 0);
}

// What a function such as ncclCommCount says of the communicator, or -1.
int Ask(const char* function, const void* caller, ncclComm_t comm) {
  const auto ask = reinterpret_cast<decltype(&ncclCommCount)>(FindNext(function, caller).function);
  int answer = -1;
  return ask != nullptr && ask(comm, &answer) == ncclSuccess ? answer : -1;
}

// `run` may have preloaded this library into a program that links it as well.
bool HasAnotherCopyTaken(const void* caller, ncclComm_t comm) {
  const auto uses = reinterpret_cast<decltype(&ncclGateUsesHostAllReduce)>(
      FindNext("ncclGateUsesHostAllReduce", caller).function);
  return uses != nullptr && uses(comm) != 0;
}

// As NCCL's runtime chooses: the current one if it is on that GPU, or else the primary one.
CUcontext ContextOn(const Driver& driver, CUdevice gpu) {
  CUcontext context = nullptr;
  if (CUdevice current = -1; driver.cuCtxGetDevice(&current) == CUDA_SUCCESS && current == gpu) {
    driver.cuCtxGetCurrent(&context);
  } else if (driver.cuDevicePrimaryCtxRetain(&context, gpu) == CUDA_SUCCESS) {
    // NCCL holds it too, for longer.
    NCCL_GATE_DRIVER_CALL(driver, cuDevicePrimaryCtxRelease)(gpu);
  }
  return context;
}

struct Candidate {
  ncclComm_t comm;
  std::string name;
  const void* nccl_address;
  HostAllReduceView view;
  EngineOptions options;
  Driver driver;
  CUcontext context;
};

absl::Status StartEngine(const Candidate& candidate) {
  const HostAllReduceView& view = candidate.view;
  const absl::StatusOr<std::shared_ptr<Exchange>> exchange =
      Meet(candidate.name + view.agreement, candidate.options,
           std::chrono::milliseconds(view.patience_milliseconds));
  if (!exchange.ok()) return exchange.status();
  const ContextScope scope(candidate.driver, candidate.context);
  absl::StatusOr<std::unique_ptr<Engine>> engine =
      OpenAndCheck(candidate.driver, *exchange, candidate.options);
  if (!engine.ok()) return engine.status();
  Remember(candidate.comm, {.name = candidate.name,
                            .ranges = {view.ranges, view.range_count},
                            .engine = *std::move(engine)});
  return absl::OkStatus();
}

void Join(const Candidate& candidate) {
  const absl::Status status = StartEngine(candidate);
  ncclGateCoreNoteHostAllReduce(candidate.nccl_address, candidate.options.ranks,
                                status.ok() ? nullptr : std::string(status.message()).c_str());
}

std::optional<Candidate> Examine(const Newcomer& newcomer) {
  Candidate candidate = {newcomer.split_into != nullptr ? *newcomer.split_into : newcomer.comm,
                         newcomer.name};
  if (candidate.comm == nullptr) return std::nullopt;
  // Its splits may be of a size that a profile is for.
  Remember(candidate.comm, {newcomer.name});

  const void* caller = newcomer.caller;
  candidate.nccl_address = FindNext("ncclGetVersion", caller).nccl_address;
  const int ranks = Ask("ncclCommCount", caller, candidate.comm);
  HostAllReduceView& view = candidate.view;
  if (!ncclGateCoreHostAllReduce(candidate.nccl_address, ranks, newcomer.name.data(),
                                 newcomer.name.size(), &view) ||
      HasAnotherCopyTaken(caller, candidate.comm))
    return std::nullopt;
  candidate.options = {.rank = Ask("ncclCommUserRank", caller, candidate.comm),
                       .ranks = ranks,
                       .capacity = tuner::LargestSize({view.ranges, view.range_count}),
                       .graphs_mix = view.graphs_mix};
  const absl::StatusOr<Driver> driver = Driver::Load();
  if (!driver.ok() || candidate.options.rank < 0) return std::nullopt;
  candidate.driver = *driver;
  candidate.context = ContextOn(*driver, Ask("ncclCommCuDevice", caller, candidate.comm));
  return candidate;
}

}  // namespace

std::vector<Newcomer> NewcomersOf(const void* caller, const InitCall& call,
                                  const extension::Origin& origin) {
  if (origin.is_split) {
    // All ranks of the parent make the same splits in the same order.
    const std::shared_ptr<Communicator> parent = Find(call.parent);
    const int split = parent ? ++parent->splits : 0;
    if (!parent || IsNonBlocking(call.config)) return {};
    return {{absl::StrCat(parent->name, " split ", split, " colour ", origin.colour), caller,
             nullptr, call.comm}};
  }
  if (IsNonBlocking(call.config)) return {};
  if (call.id_count > 0)
    return {{std::string(reinterpret_cast<const char*>(call.ids), sizeof *call.ids), caller,
             *call.comm}};
  // What is left is ncclCommInitAll, and a shrink or a grow, which has no name that its ranks
  // share.
  std::vector<Newcomer> all;
  std::random_device random;
  const std::string name = absl::StrCat(getpid(), " ", random(), " ", random());
  for (int rank = 0; origin.all != nullptr && rank < call.ranks.count; ++rank)
    all.push_back({name, caller, origin.all[rank]});
  return all;
}

void Adopt(std::span<const Newcomer> newcomers) {
  std::vector<Candidate> candidates;
  for (const Newcomer& newcomer : newcomers) {
    if (std::optional<Candidate> candidate = Examine(newcomer))
      candidates.push_back(*std::move(candidate));
  }
  if (candidates.empty()) return;
  // They wait for each other, if they are ranks of one communicator.
  std::vector<std::thread> threads;
  threads.reserve(candidates.size());
  const absl::Cleanup join_all = [&] {
    for (std::thread& thread : threads) thread.join();
  };
  for (const Candidate& candidate : std::span(candidates).subspan(1))
    threads.push_back(StartQuietThread([&candidate] { Join(candidate); }));
  Join(candidates.front());
}

}  // namespace nccl_gate::allreduce
