#include "absl/cleanup/cleanup.h"
#include "core/probe/trials.h"
#include "core/probe/virtual_memory.h"
#include "core/probe/wire.h"

namespace nccl_gate {
namespace {

// Asks the importer to open memory, and to find the pattern in it.
struct Offer {
  TrialRequest request;
  uint32_t pattern = 0;
  size_t bytes = 0;
  CUipcMemHandle ipc_handle{};
};

void Send(const Trial& trial, const Offer& offer, int fd = -1) {
  if (!SendValue(trial.importer_socket(), offer, fd)) {
    throw TrialEnded(Outcome::Unknown("the importing process is gone"));
  }
}

void AwaitImporter(const Trial& trial) {
  Progress progress;
  while (!progress.finished) {
    Progress next;
    if (!ReceiveValue(trial.importer_socket(), next)) {
      throw TrialEnded({State::kBroken, Failure::kCrashed, progress.call});
    }
    progress = next;
    if (!progress.finished) trial.Announce(progress.call);
  }
  if (progress.state != State::kWorks) throw TrialEnded(progress.outcome());
}

void ShareByDescriptor(const Trial& trial, const Physical& memory, uint32_t pattern) {
  int fd = -1;
  TRY_CUDA(trial, cuMemExportToShareableHandle, &fd, memory.handle(),
           CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0);
  const UniqueFd exported(fd);
  Send(trial, {trial.request(), pattern, memory.bytes()}, fd);
  AwaitImporter(trial);
}

void Import(const Trial& trial, const Offer& offer, int fd) {
  const TrialRequest& request = offer.request;
  if (request.with_context) trial.Enter(request.other_gpu);
  if (request.kind == TrialKind::kControl) return;

  if (request.kind == TrialOf(kLegacyIpc)) {
    CUdeviceptr memory = 0;
    TRY_CUDA(trial, cuIpcOpenMemHandle, &memory, offer.ipc_handle,
             CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
    const absl::Cleanup close = [&] { trial.driver().cuIpcCloseMemHandle(memory); };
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

void TryControl(const Trial& trial) {
  // Sent first, so that the two contexts are created side by side.
  Send(trial, {trial.request()});
  const Outcome own = Attempt([&] {
    trial.Enter(trial.request().gpu);
    const DeviceBuffer buffer(trial);
    trial.Expect(buffer.address(), trial.Fill(buffer.address()));
  });
  AwaitImporter(trial);
  if (!own.works()) throw TrialEnded(own);
}

void TryFdHandles(const Trial& trial) {
  const int gpu = trial.request().gpu;
  const Physical memory(trial, DeviceMemory(trial, gpu, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR));
  const Mapping mapping(trial, memory, gpu);
  ShareByDescriptor(trial, memory,
                    trial.request().with_context ? trial.Fill(mapping.address()) : 0);
}

void TryHostMemory(const Trial& trial) {
  const CUmemAllocationProp properties = HostMemory(trial, trial.request().gpu);
  const Physical memory(trial, properties);
  const Mapping mapping(trial, memory, trial.request().gpu);
  mapping.Allow(properties.location);
  uint32_t pattern = 0;
  if (trial.request().with_context) {
    pattern = trial.Fill(mapping.address());
    Trial::ExpectOnHost(reinterpret_cast<const void*>(mapping.address()), pattern);
  }
  ShareByDescriptor(trial, memory, pattern);
}

void TryLegacyIpc(const Trial& trial) {
  const DeviceBuffer buffer(trial);
  Offer offer{trial.request(), trial.Fill(buffer.address())};
  TRY_CUDA(trial, cuIpcGetMemHandle, &offer.ipc_handle, buffer.address());
  Send(trial, offer);
  AwaitImporter(trial);
}

void ServeImports(const Driver& driver, int socket) {
  driver.cuInit(0);
  Offer offer{};
  for (UniqueFd fd; ReceiveValue(socket, offer, &fd);) {
    const Trial trial(driver, offer.request, -1,
                      [&](const char* call) { SendValue(socket, Progress::Calling(call)); });
    SendValue(socket, Progress::Finished(Attempt([&] { Import(trial, offer, fd.get()); })));
  }
}

}  // namespace nccl_gate
