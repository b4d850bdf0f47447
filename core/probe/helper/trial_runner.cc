#include "core/probe/helper/trial_runner.h"

#include <algorithm>

namespace nccl_gate {
namespace {

// Anything else may have spoilt the context for later trials.
bool IsCleanRefusal(const Outcome& outcome) {
  return outcome.definite() ||
         (outcome.failure == Failure::kRefused &&
          (outcome.error == CUDA_ERROR_INVALID_VALUE || outcome.error == CUDA_ERROR_OUT_OF_MEMORY));
}

}  // namespace

TrialRunner::TrialRunner(std::string driver_path, std::chrono::milliseconds deadline)
    : driver_path_(std::move(driver_path)),
      deadline_(deadline),
      give_up_at_(Clock::now() + 3 * start_limit()),
      worker_(std::make_unique<Worker>(driver_path_)) {}

Machine TrialRunner::AwaitInventory() {
  Machine machine = worker_->AwaitInventory(start_limit());
  // A hang has taken long enough to be believed.
  if (machine.driver.failure != Failure::kCrashed) return machine;
  worker_ = std::make_unique<Worker>(driver_path_);
  return worker_->AwaitInventory(start_limit());
}

bool TrialRunner::EnsureWorker() {
  if (Clock::now() > give_up_at_) return false;
  if (worker_) return true;
  std::erase_if(controls_, [](const auto& entry) { return entry.second.works(); });
  worker_ = std::make_unique<Worker>(driver_path_);
  if (worker_->AwaitInventory(start_limit()).driver.works()) return true;
  give_up_at_ = {};
  return false;
}

Outcome TrialRunner::RunControl(TrialKind kind, int gpu) {
  if (!EnsureWorker()) return Outcome::Unknown("the probe ran out of time");
  const auto [entry, is_new] = controls_.try_emplace({kind, gpu});
  if (!is_new) return entry->second;
  const Outcome outcome = worker_->Run({kind, gpu, gpu, true}, start_limit());
  if (outcome.works()) return entry->second = outcome;
  worker_.reset();
  return entry->second = Outcome::Unknown("the control failed: " + outcome.Describe());
}

Outcome TrialRunner::Control(int gpu) { return RunControl(TrialKind::kControl, gpu); }

Outcome TrialRunner::RunAfterControls(const TrialRequest& request) {
  if (!EnsureWorker()) return Outcome::Unknown("the probe ran out of time");
  if (request.with_context) {
    for (const int gpu : request.Gpus()) {
      Outcome control = Control(gpu);
      if (control.works() && request.kind == TrialKind::kP2p) {
        control = RunControl(TrialKind::kKernelControl, gpu);
      }
      if (!control.works()) return control;
    }
  }
  // Two attempts share the deadline.
  Outcome outcome = worker_->Run(request, deadline_ / 2);
  if (!outcome.broken() || IsCleanRefusal(outcome)) return outcome;
  // Restarting the driver takes seconds, and a control shows whether it is needed.
  const TrialRequest control{TrialKind::kControl, request.gpu, request.gpu, true};
  const bool is_intact = outcome.failure == Failure::kRefused &&
                         (!request.with_context || worker_->Run(control, deadline_ / 2).works());
  if (!is_intact) worker_.reset();
  return outcome;
}

Outcome TrialRunner::Try(const TrialRequest& request) {
  Outcome first = RunAfterControls(request);
  if (first.definite()) return first;
  // Without a context there is no control, and the memory was never touched.
  if (!request.with_context) {
    return Outcome::Unknown(first.works() ? "tried only in part, with no context"
                                          : "with no control, " + first.Describe());
  }
  if (!first.broken()) return first;
  // Restarting the driver takes seconds, so a refusal is confirmed once, not on every GPU.
  if (first.failure == Failure::kRefused && std::ranges::count(confirmed_, first) != 0) {
    return first;
  }
  worker_.reset();
  return confirmed_.emplace_back(RunAfterControls(request));
}

}  // namespace nccl_gate
