#include "core/runtime/gate.h"

#include <atomic>

#include "absl/strings/str_cat.h"
#include "core/base/log.h"
#include "core/policy/policy.h"

namespace nccl_gate {
namespace {

constexpr int kModeFromEnvironment = -1;

// Never destroyed, since NCCL's threads outlive static destructors.
GateState* gate;
std::atomic<int> chosen_mode = kModeFromEnvironment;

__attribute__((constructor)) void CreateGate() {
  alignas(GateState) static std::byte storage[sizeof(GateState)];
  gate = new (storage) GateState;
  // Another thread may be probing when the host forks. What it has not published is simply redone.
  pthread_atfork(nullptr, nullptr, [] { new (&gate->mutex) std::recursive_mutex; });
}

}  // namespace

GateState& TheGate() { return *gate; }

Mode CurrentMode() {
  const int chosen = chosen_mode;
  return chosen == kModeFromEnvironment ? ModeFromEnvironment() : static_cast<Mode>(chosen);
}

void ChooseMode(Mode mode) { chosen_mode = static_cast<int>(mode); }

Session* FindSession(const void* nccl_address) {
  for (Session& session : gate->sessions) {
    if (session.nccl().Contains(nccl_address)) return &session;
  }
  return nullptr;
}

Session& OpenSession(const void* nccl_address, Ranks ranks, WayIn way) {
  if (Session* session = FindSession(nccl_address)) return *session;
  std::optional<Module> nccl = Module::Containing(nccl_address);
  if (!nccl) throw std::runtime_error("NCCL is not among the loaded objects");
  const Asker asker = way == WayIn::kWrapper ? Asker::kProgram : Asker::kInit;
  const auto probe = [&](ProbeScope scope) -> const SharedFacts& {
    scope.own_gpus = ranks.unused_gpus == 0 ? 0 : ~ranks.unused_gpus;
    scope.few_gpus = 1;
    // NCCL's plugins never learn the ranks' GPUs. A job that needs P2P needs two.
    if (!SeesInits(way)) std::tie(scope.own_gpus, scope.few_gpus) = std::pair(NamedGpus(), 2);
    if (!gate->shared_facts) gate->shared_facts = ObtainSharedFacts(scope, asker);
    return *gate->shared_facts;
  };
  return gate->sessions.emplace_back(*std::move(nccl), ranks, probe);
}

ncclResult_t EnterGate(const void* nccl_address, WayIn way, Ranks ranks) {
  const Mode mode = CurrentMode();
  if (mode == Mode::kOff) return ncclSuccess;
  const std::lock_guard lock(gate->mutex);
  try {
    Session& session = OpenSession(nccl_address, ranks, way);
    session.Enter(mode, way);
    if (mode != Mode::kStrict || !session.HasObjection(ranks)) return ncclSuccess;
  } catch (const std::exception& error) {
    Log(absl::StrCat("warning: the gate could not do its work: ", error.what()));
    Report& report = gate->unprobed.emplace(Report{.mode = mode});
    report.facts.machine.driver = Outcome::Unknown(error.what());
    report.plan.SetUnchecked(ListUntried(report.facts.machine, {}));
    if (mode != Mode::kStrict) return ncclSuccess;
  }
  return Refuse();
}

ncclResult_t Refuse() {
  if (!std::exchange(gate->has_refused, true)) Log("failing the init, because the mode is strict");
  return ncclSystemError;
}

int VersionOf(const Module& nccl) {
  int version = 0;
  if (void* get_version = nccl.Export("ncclGetVersion"))
    reinterpret_cast<decltype(&ncclGetVersion)>(get_version)(&version);
  return version;
}

std::string LastWarningOf(const Module& nccl) {
  const auto last_error =
      reinterpret_cast<decltype(&ncclGetLastError)>(nccl.Export("ncclGetLastError"));
  const char* warning = last_error == nullptr ? nullptr : last_error(nullptr);
  return warning == nullptr ? "" : warning;
}

}  // namespace nccl_gate
