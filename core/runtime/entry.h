// The calls between the thin libraries and the core library, which holds a process's one copy
// of the gate's state. Private: the libraries of one release only work with each other.
// All are thread-safe and throw nothing. `nccl_address` is any address inside the NCCL in question.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/base/boundary.h"
#include "core/nccl/abi.h"

// A process can hold two releases, say one that `run` preloads and one in a plugin. The loader
// binds by name, so each has names of its own.
#define NCCL_GATE_OF_THIS_RELEASE(name) __asm__(#name "_" NCCL_GATE_RELEASE_TAG)

namespace nccl_gate {

// The wrapper stands for the program's own request too, which may come before a fork.
enum class WayIn : int { kWrapper, kEnvPlugin, kNetPlugin, kNcclCall };

// Those of a new communicator.
struct Ranks {
  int count = 0;  // Zero: not known.
  bool all_in_this_process = false;
  uint64_t unused_gpus = 0;  // One bit for each visible GPU that is known to hold none of them.
};

// A call that makes a communicator.
struct InitCall {
  Ranks ranks;
  int rank = -1;
  const ncclUniqueId* ids = nullptr;  // With none, there is no roll call.
  int id_count = 0;
  const ncclComm_t* comm = nullptr;
  const ncclConfig_t* config = nullptr;
  ncclComm_t parent = nullptr;
};

// Makes NCCL's call, with `config` in place of the program's unless that is null.
using CreateCall = ncclResult_t (*)(void* context, ncclConfig_t* config);

// What the roll call of the init under way has shown of the ranks' tuning profiles.
enum class ProfileProof : int { kNone, kSame, kDifferent };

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
  // settings in force and all its ranks counted, or else none.
  bool is_decided;
};

namespace tuner {
struct HostRange;
}

// What the host all-reduce goes by. All of it lives as long as the process.
struct HostAllReduceView {
  const tuner::HostRange* ranges;
  size_t range_count;
  const char* agreement;      // The same for ranks that have this host and this profile.
  int patience_milliseconds;  // For the other ranks to come.
  bool graphs_mix;            // As NCCL_GRAPH_MIXING_SUPPORT says.
};

}  // namespace nccl_gate

// Probes, plans and repairs, once for each NCCL. Anything but success means that strict mode
// refuses.
NCCL_GATE_EXPORT ncclResult_t ncclGateCoreEnter(const void* nccl_address, nccl_gate::WayIn way)
    NCCL_GATE_OF_THIS_RELEASE(ncclGateCoreEnter);

// Probes and plans if that has not happened yet, and changes nothing.
NCCL_GATE_EXPORT void ncclGateCoreTunerView(const void* nccl_address, nccl_gate::TunerView* view)
    NCCL_GATE_OF_THIS_RELEASE(ncclGateCoreTunerView);

// After an init. False if no profile asks for the host all-reduce in a communicator of that size
// and name, which is the bytes of its id if it has one.
NCCL_GATE_EXPORT bool ncclGateCoreHostAllReduce(const void* nccl_address, int ranks,
                                                const char* name, size_t name_size,
                                                nccl_gate::HostAllReduceView* view)
    NCCL_GATE_OF_THIS_RELEASE(ncclGateCoreHostAllReduce);
// Says once that it is in use, or with a `problem` that it is not.
NCCL_GATE_EXPORT void ncclGateCoreNoteHostAllReduce(const void* nccl_address, int ranks,
                                                    const char* problem)
    NCCL_GATE_OF_THIS_RELEASE(ncclGateCoreNoteHostAllReduce);

// False in the modes `report` and `off`.
NCCL_GATE_EXPORT bool ncclGateCoreMayAct() NCCL_GATE_OF_THIS_RELEASE(ncclGateCoreMayAct);
NCCL_GATE_EXPORT bool ncclGateCoreIsStrict() NCCL_GATE_OF_THIS_RELEASE(ncclGateCoreIsStrict);

// One "nccl-gate:" line, wherever the host has routed the log. Silent in the mode `off`.
NCCL_GATE_EXPORT void ncclGateCoreLog(const char* message)
    NCCL_GATE_OF_THIS_RELEASE(ncclGateCoreLog);

// What NCCL should see for a variable: the gate's value, or else the environment's.
NCCL_GATE_EXPORT const char* ncclGateCoreSetting(const char* name)
    NCCL_GATE_OF_THIS_RELEASE(ncclGateCoreSetting);

// Enters, then runs `create(context)`, an NCCL call that makes a communicator, and watches over it.
NCCL_GATE_EXPORT ncclResult_t ncclGateCoreCreate(const void* nccl_address,
                                                 const nccl_gate::InitCall* call,
                                                 nccl_gate::CreateCall create, void* context)
    NCCL_GATE_OF_THIS_RELEASE(ncclGateCoreCreate);

// Runs NCCL's `make`, and opens a roll call for the id. Makes no CUDA call of its own.
NCCL_GATE_EXPORT ncclResult_t ncclGateCoreMakeId(const void* nccl_address, const void* caller,
                                                 ncclUniqueId* id, decltype(&ncclGetUniqueId) make)
    NCCL_GATE_OF_THIS_RELEASE(ncclGateCoreMakeId);

// These tell when a grouped or non-blocking init ends. With none under way they cost nanoseconds.
NCCL_GATE_EXPORT void ncclGateCoreGroupStarted()
    NCCL_GATE_OF_THIS_RELEASE(ncclGateCoreGroupStarted);
NCCL_GATE_EXPORT ncclResult_t ncclGateCoreEndGroup(decltype(&ncclGroupEnd) end)
    NCCL_GATE_OF_THIS_RELEASE(ncclGateCoreEndGroup);
NCCL_GATE_EXPORT void ncclGateCorePolled(ncclComm_t comm, ncclResult_t* state)
    NCCL_GATE_OF_THIS_RELEASE(ncclGateCorePolled);
NCCL_GATE_EXPORT void ncclGateCoreAborting(ncclComm_t comm)
    NCCL_GATE_OF_THIS_RELEASE(ncclGateCoreAborting);

// Where NCCL's sockets may be encrypted, the gate opens no plain one between hosts.
NCCL_GATE_EXPORT void ncclGateCoreNoteEncryption()
    NCCL_GATE_OF_THIS_RELEASE(ncclGateCoreNoteEncryption);
NCCL_GATE_EXPORT bool ncclGateCoreMayEncrypt(const void* nccl_address)
    NCCL_GATE_OF_THIS_RELEASE(ncclGateCoreMayEncrypt);

// A wrapper has been loaded. `names`, which lies in it, lists the functions that it defines.
NCCL_GATE_EXPORT void ncclGateCoreWrapperLoaded(const char* const* names, size_t count)
    NCCL_GATE_OF_THIS_RELEASE(ncclGateCoreWrapperLoaded);

// Says why a call has failed, once for each distinct failure. Makes no CUDA call and never probes.
NCCL_GATE_EXPORT void ncclGateCoreExplain(const void* nccl_address, const void* caller)
    NCCL_GATE_OF_THIS_RELEASE(ncclGateCoreExplain);

// The public C API, which include/nccl_gate/nccl_gate.h describes.
NCCL_GATE_EXPORT bool ncclGateCoreSetMode(int mode) NCCL_GATE_OF_THIS_RELEASE(ncclGateCoreSetMode);
NCCL_GATE_EXPORT int ncclGateCoreAdopt(const char* library, const void* nccl_address,
                                       const void* wrapper_address)
    NCCL_GATE_OF_THIS_RELEASE(ncclGateCoreAdopt);
NCCL_GATE_EXPORT void ncclGateCoreSetLog(void (*sink)(const char*, void*), void* context)
    NCCL_GATE_OF_THIS_RELEASE(ncclGateCoreSetLog);
NCCL_GATE_EXPORT size_t ncclGateCoreReport(const void* nccl_address, char* buffer, size_t size)
    NCCL_GATE_OF_THIS_RELEASE(ncclGateCoreReport);
// The verdict as a number, or -1 when there is none.
NCCL_GATE_EXPORT int ncclGateCoreVerdict(const void* nccl_address)
    NCCL_GATE_OF_THIS_RELEASE(ncclGateCoreVerdict);
