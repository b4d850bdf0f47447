#include "core/probe/helper/worker.h"

#include "absl/strings/str_format.h"
#include "core/probe/helper/importer.h"
#include "core/probe/helper/trials.h"
#include "core/probe/helper/wire.h"
#include "core/probe/inventory.h"

namespace nccl_gate {
namespace {

void Dispatch(const Trial& trial) {
  const TrialRequest& request = trial.request;
  if (request.kind == TrialKind::kControl) return TryControl(trial);
  if (request.with_context) trial.Enter(request.gpu);
  if (request.kind == TrialKind::kKernelControl) return TryKernelControl(trial);
  if (request.kind == TrialKind::kP2p) return TryP2p(trial);
  if (request.kind == TrialKind::kMulticast) return TryMulticast(trial);
  TryGpuFeature(trial);
}

void ServeTrials(const std::string& driver_path, int socket, int importer_socket) {
  const absl::StatusOr<Driver> driver = Driver::Load(driver_path);
  const Machine machine =
      driver.ok() ? ReadInventory(*driver) : Machine{.driver = MissingDriver(driver.status())};
  SendMachine(socket, machine);

  for (TrialRequest request{}; driver.ok() && ReceiveValue(socket, request);) {
    const Trial trial{*driver, request, socket, importer_socket};
    trial.Serve([&] { Dispatch(trial); });
  }
}

Outcome Hang(const char* call, std::chrono::milliseconds limit) {
  return {State::kBroken, Failure::kHung, call, 0,
          absl::StrFormat("no answer in %g s", std::chrono::duration<double>(limit).count())};
}

Child StartExporter(const std::string& driver_path, UniqueFd importer_socket) {
  return Child([&](int socket) { ServeTrials(driver_path, socket, importer_socket.get()); });
}

}  // namespace

Worker::Worker(const std::string& driver_path)
    : importer_([&](int socket) {
        if (const auto driver = Driver::Load(driver_path); driver.ok())
          ServeImports(*driver, socket);
      }),
      exporter_(StartExporter(driver_path, importer_.TakeSocket())) {}

Worker::~Worker() { importer_.Kill(); }

Machine Worker::AwaitInventory(std::chrono::milliseconds limit) {
  constexpr const char* kStep = "starting the driver";
  if (!Patience({exporter_.pid()}, limit).AwaitReadable(exporter_.socket())) {
    return {.driver = Hang(kStep, limit)};
  }
  if (std::optional<Machine> machine = ReceiveMachine(exporter_.socket()))
    return *std::move(machine);
  // A worker that merely ends has had a fault of its own.
  return {.driver = exporter_.DiedOfSignal()
                        ? Outcome{State::kBroken, Failure::kCrashed, kStep}
                        : Outcome::Unknown("the driver did not start in the helper")};
}

Outcome Worker::Run(const TrialRequest& request, std::chrono::milliseconds limit) {
  if (!SendValue(exporter_.socket(), request)) return Outcome::Unknown("the worker is gone");
  Patience patience({exporter_.pid(), importer_.pid()}, limit);
  for (Progress last;;) {
    if (!patience.AwaitReadable(exporter_.socket())) {
      return Hang(last.call, limit);
    }
    Progress next;
    if (!ReceiveValue(exporter_.socket(), next)) {
      return {State::kBroken, Failure::kCrashed, last.call};
    }
    if (next.finished) return next.outcome();
    last = next;
  }
}

}  // namespace nccl_gate
