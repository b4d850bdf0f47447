#include "core/probe/helper/importer.h"

#include "absl/cleanup/cleanup.h"
#include "core/probe/helper/virtual_memory.h"
#include "core/probe/helper/wire.h"

namespace nccl_gate {
namespace {

void Import(const Trial& trial, const Offer& offer, int fd) {
  const TrialRequest& request = offer.request;
  if (request.with_context) trial.Enter(request.other_gpu);
  if (request.kind == TrialKind::kControl) return;

  if (request.kind == TrialOf(kLegacyIpc)) {
    CUdeviceptr memory = 0;
    TRY_CUDA(trial, cuIpcOpenMemHandle, &memory, offer.ipc_handle,
             CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
    const absl::Cleanup close = [&] { trial.driver.cuIpcCloseMemHandle(memory); };
    trial.Expect(memory, offer.pattern);
    return;
  }

  const Physical memory(trial, reinterpret_cast<void*>(intptr_t{fd}),
                        CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, offer.bytes);
  const Mapping mapping(trial, memory, request.other_gpu);
  if (request.kind == TrialOf(kHostMemory)) {
    mapping.Allow(HostMemory(trial, request.other_gpu).location);
  }
  if (request.with_context) trial.Expect(mapping.address(), offer.pattern);
}

}  // namespace

void SendOffer(const Trial& trial, const Offer& offer, int fd) {
  if (!SendValue(trial.importer_socket, offer, fd)) {
    throw TrialEnded(Outcome::Unknown("the importing process is gone"));
  }
}

void AwaitImporter(const Trial& trial) {
  Progress progress;
  while (!progress.finished) {
    Progress next;
    if (!ReceiveValue(trial.importer_socket, next)) {
      throw TrialEnded({State::kBroken, Failure::kCrashed, progress.call});
    }
    progress = next;
    if (!progress.finished) trial.Announce(progress.call);
  }
  if (progress.state != State::kWorks) throw TrialEnded(progress.outcome());
}

void ServeImports(const Driver& driver, int socket) {
  driver.cuInit(0);
  Offer offer{};
  for (UniqueFd fd; ReceiveValue(socket, offer, &fd);) {
    const Trial trial{driver, offer.request, socket};
    trial.Serve([&] { Import(trial, offer, fd.get()); });
  }
}

}  // namespace nccl_gate
