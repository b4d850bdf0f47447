#include "collectives/library/call_group.h"

#include <algorithm>
#include <deque>
#include <map>

#include "absl/strings/str_cat.h"
#include "core/runtime/entry.h"

namespace nccl_gate::allreduce {

size_t CallGroup::PartFor(std::shared_ptr<HostCollectives> state, cudaStream_t stream) {
  const size_t index = std::ranges::find(parts_, state, &Part::state) - parts_.begin();
  if (index == parts_.size()) {
    Turn turn(*state->engine);
    parts_.push_back({std::move(state), std::move(turn)});
  }
  parts_[index].turn.AddStream(stream);
  return index;
}

void CallGroup::AddSum(std::shared_ptr<HostCollectives> state, const SumCall& call) {
  sums_.emplace_back(PartFor(std::move(state), call.stream), call);
  parts_[sums_.back().first].has_sums = true;
}

void CallGroup::AddNcclCall(std::shared_ptr<HostCollectives> state, cudaStream_t stream,
                            ncclResult_t result) {
  has_nccl_calls_ = true;
  if (result != ncclSuccess && result != ncclInProgress) refusal_ = result;
  if (state) PartFor(std::move(state), stream);
}

// A launch blocks when its GPU's queue is full, and that queue may wait for a rank that this thread
// drives too. So the GPUs get their work in turn, each in the program's order.
absl::Status CallGroup::LaunchSums() {
  struct Queue {
    std::deque<size_t> sums;
    unsigned step = 0;  // Of the first.
  };
  std::map<CUcontext, Queue> queues;
  for (size_t i = 0; i < sums_.size(); ++i)
    queues[parts_[sums_[i].first].state->engine->context()].sums.push_back(i);
  while (!queues.empty()) {
    for (auto& [context, queue] : queues) {
      const auto& [part, call] = sums_[queue.sums.front()];
      const absl::StatusOr<bool> has_more =
          parts_[part].turn.Launch(call.sum, call.shape, queue.step);
      if (!has_more.ok()) return has_more.status();
      queue.step = *has_more ? queue.step + 1 : 0;
      if (!*has_more) queue.sums.pop_front();
    }
    std::erase_if(queues, [](const auto& entry) { return entry.second.sums.empty(); });
  }
  return absl::OkStatus();
}

ncclResult_t CallGroup::Run(absl::FunctionRef<ncclResult_t()> end) {
  // NCCL drops a whole group if it has refused one of its calls.
  if (refusal_ != ncclSuccess) {
    end();
    return refusal_;
  }
  const auto launch = [&] {
    absl::Status status;
    for (Part& part : parts_) status.Update(part.turn.Begin(part.has_sums && has_nccl_calls_));
    return ResultOf(status.ok() ? LaunchSums() : status);
  };
  const auto finish = [&] {
    absl::Status status;
    for (Part& part : parts_) status.Update(part.turn.End());
    return ResultOf(status);
  };
  const ncclResult_t launched = AtBoundary(ncclSystemError, launch);
  const ncclResult_t ended = end();
  const ncclResult_t finished = AtBoundary(ncclSystemError, finish);
  return launched != ncclSuccess ? launched : finished != ncclSuccess ? finished : ended;
}

ncclResult_t CallGroup::Simulate(absl::FunctionRef<ncclResult_t()> end) const {
  for (const auto& [part, call] : sums_) {
    const AllReduce& sum = call.sum;
    call.nccl(reinterpret_cast<const void*>(sum.input), reinterpret_cast<void*>(sum.output),
              sum.bytes / SizeOf(sum.type), ToNccl(sum.type), ncclSum, call.comm, call.stream);
  }
  return end();
}

ncclResult_t ResultOf(const absl::Status& status) {
  if (status.ok()) return ncclSuccess;
  core::Log(absl::StrCat("the host all-reduce failed: ", status.message()).c_str());
  return ncclUnhandledCudaError;
}

}  // namespace nccl_gate::allreduce
