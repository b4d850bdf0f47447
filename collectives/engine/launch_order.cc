#include "collectives/engine/launch_order.h"

#include <algorithm>

#include "core/base/status_macros.h"

namespace nccl_gate::allreduce {
namespace {

using SharedFlag = std::shared_ptr<std::atomic<bool>>;

// The driver calls it on a thread of its own, perhaps after the communicator has gone.
void SetFlag(void* flag) { **std::unique_ptr<SharedFlag>(static_cast<SharedFlag*>(flag)) = true; }

absl::Status SetFlagWhenGone(const Cuda& cuda, CUgraph graph, const SharedFlag& flag) {
  auto held = std::make_unique<SharedFlag>(flag);
  CUuserObject object = nullptr;
  absl::Status status = NCCL_GATE_CHECKED(cuda, cuUserObjectCreate, &object, held.get(), SetFlag, 1,
                                          CU_USER_OBJECT_NO_DESTRUCTOR_SYNC);
  if (!status.ok()) return status;
  std::ignore = held.release();
  status =
      NCCL_GATE_CHECKED(cuda, cuGraphRetainUserObject, graph, object, 1, CU_GRAPH_USER_OBJECT_MOVE);
  if (!status.ok()) NCCL_GATE_DRIVER_CALL(cuda, cuUserObjectRelease)(object, 1);
  return status;
}

std::vector<CUgraphNode> Without(std::vector<CUgraphNode> nodes,
                                 const std::vector<CUgraphNode>& others) {
  std::erase_if(nodes, [&](CUgraphNode node) { return std::ranges::count(others, node) != 0; });
  return nodes;
}

}  // namespace

LaunchOrder::~LaunchOrder() {
  for (CUevent event : {last_kernel_ended_, scratch_}) {
    if (event != nullptr) cuda_.cuEventDestroy(event);
  }
  for (CUstream stream : side_streams_) NCCL_GATE_DRIVER_CALL(cuda_, cuStreamDestroy)(stream);
}

absl::Status LaunchOrder::Open() {
  for (CUevent* event : {&last_kernel_ended_, &scratch_})
    RETURN_IF_ERROR(NCCL_GATE_CHECKED(cuda_, cuEventCreate, event, CU_EVENT_DISABLE_TIMING));
  return absl::OkStatus();
}

absl::StatusOr<LaunchOrder::StreamState> LaunchOrder::Inspect(CUstream stream) const {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  StreamState state;
  const CUgraphNode* tips = nullptr;
  size_t count = 0;
  RETURN_IF_ERROR(
      cuda_.Check(cuda_.get_capture_info(stream, &status, &state.id, &state.graph, &tips, &count),
                  "cuStreamGetCaptureInfo"));
  if (status != CU_STREAM_CAPTURE_STATUS_ACTIVE) return StreamState();
  state.tips.assign(tips, tips + count);
  return state;
}

absl::Status LaunchOrder::Begin(CUstream stream) {
  ASSIGN_OR_RETURN(const StreamState state, Inspect(stream));
  is_capturing_ = state.graph != nullptr;
  // Even on the same stream as last time: a new one can have the address of one destroyed.
  if (!is_capturing_)
    return cuda_.Check(cuda_.cuStreamWaitEvent(stream, last_kernel_ended_, 0), "cuStreamWaitEvent");
  const auto capture = captures_.find(state.id);
  if (capture == captures_.end()) return BeginCapture(state, stream);
  Nodes missing = Without(capture->second.last_call, state.tips);
  if (missing.empty()) return absl::OkStatus();
  return cuda_.Check(
      cuda_.add_tips(stream, missing.data(), missing.size(), CU_STREAM_ADD_CAPTURE_DEPENDENCIES),
      "cuStreamUpdateCaptureDependencies");
}

absl::Status LaunchOrder::End(CUstream stream) {
  if (!is_capturing_)
    return cuda_.Check(cuda_.cuEventRecord(last_kernel_ended_, stream), "cuEventRecord");
  ASSIGN_OR_RETURN(StreamState state, Inspect(stream));
  const auto capture = captures_.find(state.id);
  // The call has ruined the capture, or has added nothing to it.
  if (capture == captures_.end() || state.tips.empty()) return absl::OkStatus();
  if (graphs_mix_) RETURN_IF_ERROR(RecordAfter(state, capture->second));
  capture->second.last_call = std::move(state.tips);
  return absl::OkStatus();
}

absl::Status LaunchOrder::BeginCapture(const StreamState& state, CUstream stream) {
  was_captured_ = true;
  std::erase_if(captures_, [](const auto& entry) { return entry.second.is_gone->load(); });
  const auto is_gone = std::make_shared<std::atomic<bool>>(false);
  RETURN_IF_ERROR(SetFlagWhenGone(cuda_, state.graph, is_gone));
  if (graphs_mix_) {
    RETURN_IF_ERROR(NCCL_GATE_CHECKED(cuda_, cuStreamWaitEvent, stream, last_kernel_ended_,
                                      CU_EVENT_WAIT_EXTERNAL));
  }
  captures_[state.id] = {is_gone};
  return absl::OkStatus();
}

// Any call may be the capture's last. One node that moves along costs a replay less than many.
absl::Status LaunchOrder::RecordAfter(const StreamState& state, Capture& capture) const {
  if (capture.record == nullptr) {
    return NCCL_GATE_CHECKED(cuda_, cuGraphAddEventRecordNode, &capture.record, state.graph,
                             state.tips.data(), state.tips.size(), last_kernel_ended_);
  }
  for (CUgraphNode node : Without(state.tips, capture.last_call))
    RETURN_IF_ERROR(cuda_.Check(cuda_.add_edges(state.graph, &node, &capture.record, 1),
                                "cuGraphAddDependencies"));
  for (CUgraphNode node : Without(capture.last_call, state.tips))
    RETURN_IF_ERROR(cuda_.Check(cuda_.remove_edges(state.graph, &node, &capture.record, 1),
                                "cuGraphRemoveDependencies"));
  return absl::OkStatus();
}

absl::Status LaunchOrder::Follow(CUstream later, CUstream earlier) const {
  RETURN_IF_ERROR(cuda_.Check(cuda_.cuEventRecord(scratch_, earlier), "cuEventRecord"));
  return cuda_.Check(cuda_.cuStreamWaitEvent(later, scratch_, 0), "cuStreamWaitEvent");
}

absl::StatusOr<std::vector<CUstream>> LaunchOrder::StreamsBeside(CUstream stream, size_t count) {
  ASSIGN_OR_RETURN(const StreamState own, Inspect(stream));
  std::vector<CUstream> sides;
  for (size_t i = 0; sides.size() < count; ++i) {
    if (i == side_streams_.size()) {
      const OutsideCapture outside(cuda_);
      CUstream side = nullptr;
      RETURN_IF_ERROR(NCCL_GATE_CHECKED(cuda_, cuStreamCreate, &side, CU_STREAM_NON_BLOCKING));
      side_streams_.push_back(side);
    }
    if (side_streams_[i] == stream) continue;
    // A stream stays in a capture until that ends.
    ASSIGN_OR_RETURN(const StreamState state, Inspect(side_streams_[i]));
    if (state.graph == nullptr || state.graph == own.graph) sides.push_back(side_streams_[i]);
  }
  return sides;
}

bool LaunchOrder::IsRunning() const {
  return cuda_.cuEventQuery(last_kernel_ended_) == CUDA_ERROR_NOT_READY;
}

bool LaunchOrder::HasGraphs() const {
  return std::ranges::any_of(captures_,
                             [](const auto& entry) { return !entry.second.is_gone->load(); });
}

}  // namespace nccl_gate::allreduce
