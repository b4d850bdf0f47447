#include "core/report/cause.h"

#include <algorithm>

#include "absl/strings/str_cat.h"

namespace nccl_gate {
namespace {

constexpr CatalogueEntry kCatalogue[] = {
    {Cause::kNoMemoryPools, "no-memory-pools",
     "the GPU has no CUDA memory pools, as on a vGPU without unified memory",
     "run under nccl-gate, which emulates them, or use NCCL 2.32 or later"},
    {Cause::kVmmBroken, "vmm-broken", "CUDA virtual memory management does not work",
     "run under nccl-gate, or set NCCL_CUMEM_ENABLE=0 and NCCL_NVLS_ENABLE=0 and enlarge /dev/shm"},
    {Cause::kCumemHostBroken, "cumem-host-broken", "cuMem host memory does not work",
     "run under nccl-gate, or set NCCL_CUMEM_HOST_ENABLE=0 on every rank of the host"},
    {Cause::kShmTooSmall, "shm-too-small", "/dev/shm is too small, full or read-only",
     "run every rank under nccl-gate, or enlarge /dev/shm (docker run --shm-size=4g)"},
    {Cause::kShmUnpinnable, "shm-unpinnable", "CUDA cannot pin shared memory",
     "run under nccl-gate, or set NCCL_SHM_DISABLE=1"},
    {Cause::kP2pBroken, "p2p-broken", "the driver offers GPU-to-GPU transfers that do not arrive",
     "start the job with `nccl-gate run`, or set NCCL_P2P_DISABLE=1; check IOMMU and ACS"},
    {Cause::kIpcBroken, "ipc-broken", "CUDA IPC between processes does not work",
     "run under nccl-gate, or set NCCL_P2P_DISABLE=1"},
    {Cause::kMulticastBroken, "multicast-broken", "NVLink multicast (NVLS) does not work",
     "run under nccl-gate, or set NCCL_NVLS_ENABLE=0; check Fabric Manager"},
    {Cause::kFabricUnavailable, "fabric-unavailable",
     "multi-node NVLink is present, but this container has no IMEX channel",
     "give it a channel under /dev/nvidia-caps-imex-channels, or set NCCL_MNNVL_ENABLE=0 on "
     "every host"},
    {Cause::kLibraryUnfit, "library-unfit", "this NCCL cannot run on this GPU",
     "install a newer NCCL; `nccl-gate doctor` names the package"},
    {Cause::kDriverTooOld, "driver-too-old", "the driver is too old for this NCCL's CUDA version",
     "upgrade the driver, or install an NCCL built for its CUDA version"},
    {Cause::kNoDriver, "no-driver", "there is no NVIDIA driver or no visible GPU",
     "install the driver, give the container a GPU (docker run --gpus all) and check "
     "CUDA_VISIBLE_DEVICES"},
    {Cause::kNvmlBroken, "nvml-broken", "NVML, which NCCL needs for every GPU of the host, fails",
     "make nvidia-smi work: match libnvidia-ml.so.1 to the driver, and in a container add the "
     "`utility` driver capability"},
    {Cause::kPeerGpuHidden, "peer-gpu-hidden", "ranks share a host name but not its GPUs",
     "give each rank a distinct NCCL_HOSTID, or let every rank see all the job's GPUs"},
    {Cause::kDuplicateGpu, "duplicate-gpu", "two ranks use one GPU, or MIG slices of one",
     "select a different GPU in each rank before creating the communicator"},
    {Cause::kMemlockLow, "memlock-low", "the locked-memory limit is too low for RDMA",
     "raise it (ulimit -l unlimited; docker run --ulimit memlock=-1), or set NCCL_IB_DISABLE=1"},
    {Cause::kStackUnlimited, "stack-unlimited",
     "`ulimit -s unlimited` leaves threads a stack too small for NCCL before 2.28",
     "run under nccl-gate, or use ulimit -s 8192"},
    {Cause::kBadInterface, "bad-interface", "NCCL has no network interface that reaches its peers",
     "set NCCL_SOCKET_IFNAME to an interface that exists and that every rank can reach"},
    {Cause::kVllmSymmMemGraph, "vllm-symm-mem-graph",
     "this vLLM's V2 model runner cannot capture graphs with NCCL symmetric memory",
     "upgrade vLLM, or set VLLM_USE_NCCL_SYMM_MEM=0"},
    {Cause::kSelfTestFailed, "self-test-failed",
     "a real all-reduce fails, for no cause the gate knows",
     "run the job with NCCL_DEBUG=INFO, and give the log to `nccl-gate explain`"},
};

}  // namespace

std::span<const CatalogueEntry> Catalogue() { return kCatalogue; }

const CatalogueEntry& Lookup(Cause cause) {
  return *std::find_if(std::begin(kCatalogue), std::end(kCatalogue),
                       [&](const CatalogueEntry& entry) { return entry.cause == cause; });
}

std::string Finding::Line() const {
  return absl::StrCat(Lookup(cause).id, ": ", evidence, "; ", action);
}

}  // namespace nccl_gate
