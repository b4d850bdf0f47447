// The calls between the thin libraries and the core library, which holds a process's one copy
// of the gate's state. Private: the libraries of one release only work with each other.
// All are thread-safe and throw nothing. `nccl_address` is any address inside the NCCL in question.
#pragma once

#include <cstddef>
#include <memory>

#include "absl/functional/function_ref.h"
#include "core/base/boundary.h"
#include "core/comm/init_call.h"

// A process can hold two releases, say one that `run` preloads and one in a plugin. The loader
// binds by name, so each has names of its own.
#define NCCL_GATE_OF_THIS_RELEASE(name) __asm__(#name "_" NCCL_GATE_RELEASE_TAG)

namespace nccl_gate {

// The wrapper stands for the program's own request too, which may come before a fork.
enum class WayIn : int { kWrapper, kEnvPlugin, kNetPlugin, kNcclCall };

class Collectives;

using NcclCall = absl::FunctionRef<ncclResult_t()>;
// Makes NCCL's call, with this configuration in place of the program's unless it is null.
using CreateCall = absl::FunctionRef<ncclResult_t(ncclConfig_t*)>;

// What a tuner may go by. The same for all ranks of a host. The strings live as long as the
// process.
struct TunerView {
  int nccl_version;
  bool may_act;            // False in the modes `report` and `off`, where nothing else is set.
  bool multicast_works;    // False only when it, VMM or descriptor sharing is proven broken.
  bool lacks_multicast;    // No GPU claims it, so NCCL would not use it anyway.
  const char* gpus;        // The distinct models, sorted, joined by " + ".
  const char* conditions;  // The plan's settings and pool repair, as one canonical line.
  // The profile as one rank has read it for all. Null if none has.
  const char* profile_path;
  const char* profile_error;
  const char* profile;
  size_t profile_size;
  ProfileProof proof;
  const char* host;  // Encoded. Null where no profile is in view.
  // The core has decided for this communicator: it has the profile above, with that profile's
  // settings in force and all its ranks agreed, or else none.
  bool is_decided;
};

}  // namespace nccl_gate

// Probes, plans and repairs, once for each NCCL. Anything but success means that strict mode
// refuses.
NCCL_GATE_EXPORT ncclResult_t ncclGateCoreEnter(const void* nccl_address, nccl_gate::WayIn way)
    NCCL_GATE_OF_THIS_RELEASE(ncclGateCoreEnter);

// Probes and plans if that has not happened yet, and changes nothing.
NCCL_GATE_EXPORT void ncclGateCoreTunerView(const void* nccl_address, nccl_gate::TunerView* view)
    NCCL_GATE_OF_THIS_RELEASE(ncclGateCoreTunerView);

// Whether that library, or any if it is null, runs some of the communicator's collectives.
NCCL_GATE_EXPORT bool ncclGateCoreFindCollectives(ncclComm_t comm,
                                                  const nccl_gate::CollectivesLibrary* library,
                                                  std::shared_ptr<nccl_gate::Collectives>* state)
    NCCL_GATE_OF_THIS_RELEASE(ncclGateCoreFindCollectives);
// False outside a group. Otherwise the library is called at the group's end.
NCCL_GATE_EXPORT bool ncclGateCoreJoinGroup(nccl_gate::CollectivesLibrary* library)
    NCCL_GATE_OF_THIS_RELEASE(ncclGateCoreJoinGroup);
// NCCL is about to end the communicator's kernels.
NCCL_GATE_EXPORT void ncclGateCoreInterrupt(ncclComm_t comm)
    NCCL_GATE_OF_THIS_RELEASE(ncclGateCoreInterrupt);

// False in the modes `report` and `off`.
NCCL_GATE_EXPORT bool ncclGateCoreMayAct() NCCL_GATE_OF_THIS_RELEASE(ncclGateCoreMayAct);
NCCL_GATE_EXPORT bool ncclGateCoreIsStrict() NCCL_GATE_OF_THIS_RELEASE(ncclGateCoreIsStrict);

// One "nccl-gate:" line, wherever the host has routed the log. Silent in the mode `off`.
NCCL_GATE_EXPORT void ncclGateCoreLog(const char* message)
    NCCL_GATE_OF_THIS_RELEASE(ncclGateCoreLog);

// What NCCL should see for a variable: the gate's value, or else the environment's.
NCCL_GATE_EXPORT const char* ncclGateCoreSetting(const char* name)
    NCCL_GATE_OF_THIS_RELEASE(ncclGateCoreSetting);

// Enters, then runs `create`, an NCCL call that makes a communicator, and watches over it.
NCCL_GATE_EXPORT ncclResult_t ncclGateCoreCreate(const void* nccl_address,
                                                 const nccl_gate::InitCall* call,
                                                 nccl_gate::CreateCall create)
    NCCL_GATE_OF_THIS_RELEASE(ncclGateCoreCreate);

// Runs NCCL's `make`, and opens a roll call for the id. Makes no CUDA call of its own.
NCCL_GATE_EXPORT ncclResult_t ncclGateCoreMakeId(const void* nccl_address, const void* caller,
                                                 ncclUniqueId* id, decltype(&ncclGetUniqueId) make)
    NCCL_GATE_OF_THIS_RELEASE(ncclGateCoreMakeId);

// Lets the ranks that the id will bring find those of `parent`.
NCCL_GATE_EXPORT void ncclGateCoreMadeGrowthId(ncclComm_t parent, ncclUniqueId* id)
    NCCL_GATE_OF_THIS_RELEASE(ncclGateCoreMadeGrowthId);

// Runs `end`, which is ncclCommDestroy or ncclCommAbort.
NCCL_GATE_EXPORT ncclResult_t ncclGateCoreEndCommunicator(ncclComm_t comm, bool is_abort,
                                                          nccl_gate::NcclCall end)
    NCCL_GATE_OF_THIS_RELEASE(ncclGateCoreEndCommunicator);

// These tell when a grouped or non-blocking init ends. With none under way they cost nanoseconds.
NCCL_GATE_EXPORT void ncclGateCoreGroupStarted()
    NCCL_GATE_OF_THIS_RELEASE(ncclGateCoreGroupStarted);
NCCL_GATE_EXPORT ncclResult_t ncclGateCoreEndGroup(nccl_gate::NcclCall end, bool will_run)
    NCCL_GATE_OF_THIS_RELEASE(ncclGateCoreEndGroup);
NCCL_GATE_EXPORT void ncclGateCorePolled(ncclComm_t comm, ncclResult_t* state)
    NCCL_GATE_OF_THIS_RELEASE(ncclGateCorePolled);

// Where NCCL's sockets may be encrypted, the gate opens no plain one between hosts.
NCCL_GATE_EXPORT void ncclGateCoreNoteEncryption()
    NCCL_GATE_OF_THIS_RELEASE(ncclGateCoreNoteEncryption);
NCCL_GATE_EXPORT bool ncclGateCoreMayEncrypt(const void* nccl_address)
    NCCL_GATE_OF_THIS_RELEASE(ncclGateCoreMayEncrypt);

// The wrapper that holds this address has been loaded.
NCCL_GATE_EXPORT void ncclGateCoreWrapperLoaded(const void* address)
    NCCL_GATE_OF_THIS_RELEASE(ncclGateCoreWrapperLoaded);

// Says why a call has failed, once for each distinct failure. Makes no CUDA call and never probes.
NCCL_GATE_EXPORT void ncclGateCoreExplain(const void* nccl_address, const void* caller)
    NCCL_GATE_OF_THIS_RELEASE(ncclGateCoreExplain);

// The public C API, which include/nccl_gate/nccl_gate.h describes.
NCCL_GATE_EXPORT bool ncclGateCoreSetMode(int mode) NCCL_GATE_OF_THIS_RELEASE(ncclGateCoreSetMode);
NCCL_GATE_EXPORT void ncclGateCoreSetLog(void (*sink)(const char*, void*), void* context)
    NCCL_GATE_OF_THIS_RELEASE(ncclGateCoreSetLog);
NCCL_GATE_EXPORT size_t ncclGateCoreReport(const void* nccl_address, char* buffer, size_t size)
    NCCL_GATE_OF_THIS_RELEASE(ncclGateCoreReport);
// The verdict as a number, or -1 when there is none.
NCCL_GATE_EXPORT int ncclGateCoreVerdict(const void* nccl_address)
    NCCL_GATE_OF_THIS_RELEASE(ncclGateCoreVerdict);
