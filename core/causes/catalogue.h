// Every cause that the gate can name.
#pragma once

#include <string_view>

#include "core/causes/signature.h"
#include "core/nccl/releases.h"

namespace nccl_gate {

struct CatalogueEntry {
  std::string_view id;  // Part of the interface: never renamed.
  std::string_view summary;
  std::string_view remedy;  // For someone whose job has failed.
  Signatures messages = {};
};

namespace catalogue {

using enum CallSite;
using enum Certainty;

// NCCL writes "Cuda failure 'TEXT'" for the runtime, "Cuda failure CODE 'TEXT'" for the driver.
// A full GPU and an earlier kernel's fault show at the same lines, so each entry names its errors.
inline constexpr std::string_view kCuda = "Cuda failure";

// A failed connect, in the words of releases up to 2.23, from 2.24 to 2.26, and from 2.27.
inline constexpr std::string_view kConnect =
    "Connect to |Connect: connect returned|Connect: connect to|PollConnect to";
inline constexpr std::string_view kCompletion = "Got completion ";
inline constexpr std::string_view kRegistration = "Call to ibv_reg_mr|Unable to register memory";
// PyTorch gathers the sizes of objects first, and reads another collective's data as one.
inline constexpr std::string_view kAbsurdSize = "Tried to allocate more than 1EB";

inline constexpr CatalogueEntry kCatalogue[] = {
    {"no-memory-pools",
     "the GPU has no CUDA memory pools, as on a vGPU without unified memory",
     "run under nccl-gate, which emulates them, or use NCCL 2.32 or later",
     {{kCertain, kPools, kCuda, "operation not supported"}}},
    {"vmm-broken",
     "CUDA virtual memory management does not work",
     "run under nccl-gate, or set NCCL_CUMEM_ENABLE=0 and NCCL_NVLS_ENABLE=0 and enlarge /dev/shm",
     {{kCertain, kDeviceCuMem, kCuda, "operation not supported|unknown error"}}},
    {"cumem-host-broken",
     "cuMem host memory does not work",
     "run under nccl-gate, or set NCCL_CUMEM_HOST_ENABLE=0 on every rank of the host",
     {// One rank sent a cuMem handle, and the other took it for a file name.
      {kCertain, kAnywhere, "attaching to shared memory segment", "(size 0)"},
      {kCertain, kHostCuMem, kCuda,
       "operation not supported|unknown error|invalid argument|invalid device ordinal|"
       "peer access is not supported"},
      {kLikely, kHostCuMem, kCuda, "out of memory"},
      // It crashes without a warning, so the evidence is a frame of a backtrace.
      {kLikely, kAnywhere, "ncclCuMemHostEnable", {}, "(ncclCuMemHostEnable)"}}},
    {"shm-too-small",
     "/dev/shm is too small, full or read-only",
     "run every rank under nccl-gate, or enlarge /dev/shm (docker run --shm-size=4g)",
     {{kCertain, kAnywhere,
       "failed to extend /dev/shm|creating shared memory segment|posix_fallocate failed",
       "No space left on device"},
      // Early releases leave the reason out.
      {kCertain, kAnywhere, "failed to extend /dev/shm", {}, "bytes, error"},
      {kCertain, kAnywhere, "failed to create shared memory file",
       "No space left on device|Read-only file system|Permission denied"},
      {kLikely, kAnywhere, "creating shared memory segment", {}, "), error"},
      // Early releases size a segment without reserving it, and die when they write to it.
      {kLikely, kAnywhere,
       "Bus error|(SIGBUS)|signal SIGBUS|SIGBUS received|exitcode: -7)|exitcode : -7 |"
       "return code = -7|<Signals.SIGBUS|insufficient shared memory"},
      // PyTorch's data loaders pass their batches through it.
      {kLikely, kAnywhere, "unable to write to file </torch_|unable to allocate shared memory"}}},
    {"shm-removed",
     "a rank cannot open a segment that another made in /dev/shm",
     "let the ranks of a host share one /dev/shm, and set RemoveIPC=no in systemd's logind.conf",
     {// A rank that fails removes its segments too.
      {kLikelyEffect, kAnywhere, "attaching to shared memory segment", {}, "(size 0)"},
      {kLikelyEffect, kAnywhere, "unlink shared memory |Call to shm_open failed", "No such file"}}},
    {"shm-unpinnable",
     "CUDA cannot pin shared memory",
     "run under nccl-gate, or set NCCL_SHM_DISABLE=1",
     {{kCertain, kPinning, kCuda,
       "operation not supported|invalid argument|out of memory|unknown error|OS call failed"}}},
    {"p2p-broken",
     "the driver offers GPU-to-GPU transfers that do not arrive",
     "start the job with `nccl-gate run`, or set NCCL_P2P_DISABLE=1; check IOMMU and ACS",
     {{kCertain, kAnywhere, "P2P is disabled between NVLINK connected"},
      {kLikely, kPeerAccess, kCuda, "peer access is not supported"},
      {kLikely, kAnywhere, "peer access is not supported between|peer mapping resources exhausted"},
      {kLikely, kAnywhere, "failed to peer with device", {}, "out of memory|illegal"},
      {kLikely, kAnywhere, "series doesn't support faster communication"},
      FromKernel(kLikely, "AMD-Vi: Event logged [IO_PAGE_FAULT", "nvidia")}},
    {"ipc-broken",
     "CUDA IPC between processes does not work",
     "run under nccl-gate, or set NCCL_P2P_DISABLE=1",
     {{kCertain, kAnywhere, "cudaIpcGetMemHandle failed", {}, "out of memory|illegal"},
      {kLikely,
       kAnywhere,
       "failed to open CUDA IPC handle|failed to get CUDA IPC handle",
       {},
       "out of memory|illegal"},
      {kLikely, kAnywhere, "mapping of buffer object failed"},
      {kLikely, kLegacyIpc, kCuda, "invalid argument"},
      {.certainty = kLikely,
       .site = kAnywhere,
       .key = "custom_all_reduce.cuh:",
       .detail = "'invalid argument'",
       .remedy = "the server's own all-reduce cannot share its buffers: drop expandable_segments "
                 "from PYTORCH_CUDA_ALLOC_CONF, or pass --disable-custom-all-reduce"},
      {kCertain, kLegacyIpc, kCuda,
       "operation not supported|invalid resource handle|invalid device context|unknown error|"
       "mapping of buffer object failed|OS call failed"}}},
    {"multicast-broken",
     "NVLink multicast (NVLS) does not work",
     "run under nccl-gate, or set NCCL_NVLS_ENABLE=0; check Fabric Manager",
     {{kCertain, kAnywhere, "Failed to bind NVLink SHARP|Failed to bind multicast memory"},
      {kCertain, kMulticastCall, kCuda,
       "invalid argument|out of memory|in the present state|system not yet initialized|"
       "operation not supported|operation not permitted|unknown error"},
      {kCertain, kNvls, kCuda, "invalid argument|in the present state|system not yet initialized"},
      {kLikely, kNvls, kCuda, {}, "out of memory|illegal|launch failure|uncorrectable|assert"}}},
    {"fabric-unavailable",
     "multi-node NVLink is present, but this container has no IMEX channel",
     "give it a channel under /dev/nvidia-caps-imex-channels, or set NCCL_MNNVL_ENABLE=0 on "
     "every host",
     {{kCertain, kAnywhere,
       "is available but not working on this system|is available but not supported on this system"},
      {kLikely, kDeviceCuMem, kCuda, "operation not permitted"}}},
    {"library-unfit",
     "this NCCL cannot run on this GPU",
     "install a newer NCCL; `nccl-gate doctor` names the package",
     {{kCertain, kAnywhere, kCuda,
       "named symbol not found|no kernel image is available|invalid device function"},
      {kCertain, kAnywhere, "exceeds device/fn maxSharedMem"},
      {.certainty = kCertain,
       .site = kAnywhere,
       .key = "NCCL cannot be captured in a graph|NCCL does not support this CUDA version for|"
              "Capturing NCCL collectives is only allowed with NCCL",
       .remedy = "install an NCCL built with CUDA 11.3 or later, on driver 465 or later, or do "
                 "not capture graphs (vLLM: --enforce-eager)"},
      {.certainty = kLikely,
       .site = kAnywhere,
       .key = "CUDA error: no kernel image is available",
       .remedy = "install a build of the framework, and of NCCL, for this GPU's architecture"},
      {kLikely, kKernelSetup, kCuda, "invalid argument", {}, nccl::since::kLaunchesOnSm121}}},
    {"driver-too-old",
     "the driver is too old for this NCCL's CUDA version",
     "upgrade the driver, or install an NCCL built for its CUDA version",
     {{kCertain, kAnywhere,
       "driver version is insufficient|compiled with an unsupported toolchain|"
       "NVIDIA driver on your system is too old|installed CUDA driver is older than the minimum"},
      {kCertain, kAnywhere, "cudaErrorInsufficientDriver"},
      {kCertain, kAnywhere, "CUDA Driver version found is", "Minimum requirement"},
      {kLikely, kAnywhere, "API call is not supported in the installed CUDA driver"}}},
    {"no-driver",
     "there is no NVIDIA driver or no visible GPU",
     "install the driver, give the container a GPU (docker run --gpus all) and check "
     "CUDA_VISIBLE_DEVICES",
     {{kCertain, kAnywhere,
       "no CUDA-capable device is detected|driver is a stub library|Found no NVIDIA driver"},
      {kLikely, kAnywhere,
       "libcuda.so.1: cannot open shared object|No CUDA GPUs are available|"
       "only supported with GPUs, no GPUs found"},
      // NCCL goes on without it.
      {kLikelyEffect, kAnywhere, "Failed to find CUDA library"}}},
    {"nvml-broken",
     "NVML, which NCCL needs for every GPU of the host, fails",
     "make nvidia-smi work: match libnvidia-ml.so.1 to the driver, and in a container add the "
     "`utility` driver capability",
     {{kCertain, kAnywhere, "Failed to open libnvidia-ml"},
      {kCertain, kAnywhere,
       "nvmlInit|nvmlDeviceGetCount|nvmlDeviceGetHandleByIndex|nvmlDeviceGetP2PStatus|"
       "nvmlDeviceGetCudaComputeCapability",
       ") failed: ", "GPU is lost"},
      {kLikely, kAnywhere, "nvmlDeviceGetHandleByPciBusId() failed", {}, "Not Found|GPU is lost"},
      {kLikely, kAnywhere, "Failed to initialize NVML|Driver/library version mismatch"}}},
    {"peer-gpu-hidden",
     "ranks share a host name but not its GPUs",
     "give each rank a distinct NCCL_HOSTID, or let every rank see all the job's GPUs",
     {{kCertain, kAnywhere, "nvmlDeviceGetHandleByPciBusId() failed", "Not Found"}}},
    {"duplicate-gpu",
     "two ranks use one GPU, or MIG slices of one",
     "select a different GPU in each rank before creating the communicator",
     {{kCertain, kAnywhere, "Duplicate GPU detected|Multiple Ranks are using the same GPU"}}},
    {"memlock-low",
     "the locked-memory limit is too low for RDMA",
     "raise it (ulimit -l unlimited; docker run --ulimit memlock=-1), or set NCCL_IB_DISABLE=1",
     {// A kernel that cannot pin pages gives the same error, whatever the limit.
      {kLikely, kAnywhere, kRegistration, "Cannot allocate memory"},
      {kLikely, kAnywhere, "Call to ibv_create_cq|Call to ibv_create_qp", "Cannot allocate memory"},
      // Early releases leave the reason out.
      {kLikely, kAnywhere, "Call to ibv_reg_mr|Call to ibv_create_cq|Call to ibv_create_qp",
       "failed", "with error"},
      {kLikely, kAnywhere, "RLIMIT_MEMLOCK is "}}},
    {"stack-unlimited",
     "`ulimit -s unlimited` leaves threads a stack too small for NCCL before 2.28",
     "run under nccl-gate, or use ulimit -s 8192",
     {// It crashes without a warning, so the evidence is a frame of a backtrace.
      {kLikely,
       kAnywhere,
       "ncclTopoSearchRec",
       {},
       "(ncclTopoSearchRec",
       nccl::since::kOwnThreadStack}}},
    {"bad-interface",
     "NCCL has no network interface that reaches its peers",
     "set NCCL_SOCKET_IFNAME to an interface that exists and that every rank can reach",
     {{kCertain, kAnywhere,
       "no socket interface found|No usable listening interface|Socket : no interface found|"
       "NET/IB : No IP interface found"},
      {kCertain, kAnywhere, kConnect,
       "> failed : No route to host|> failed : Network is unreachable|returned No route to host|"
       "returned Network is unreachable|with error No route to host|113(No route to host)|"
       "with error Network is unreachable|101(Network is unreachable)"},
      {kLikely, kAnywhere, kConnect,
       "> failed : Connection timed out|returned Connection timed out|"
       "with error Connection timed out|110(Connection timed out)|Software caused connection "
       "abort"},
      // Link-local addresses, and Docker's and libvirt's bridges, lead to no other host.
      {kLikely, kAnywhere,
       "onnect to fe80:|onnect to 172.17.0.1<|onnect to 172.18.0.1<|"
       "onnect to 192.168.122.1<|onnect to 169.254.",
       "> failed|> returned"},
      {kLikely, kAnywhere,
       "Connect: exceeded timeouts|socketPollConnect poll() returned|"
       "No interface found in the same subnet"},
      {kLikely, kAnywhere, "recv from 172.17.0.1<|recv from 172.18.0.1<", "failed"},
      {kLikely, kAnywhere, "Socket creation failed", "Address family not supported"}}},
    {"vllm-symm-mem-graph",
     "this vLLM's V2 model runner cannot capture graphs with NCCL symmetric memory",
     "upgrade vLLM, or set VLLM_USE_NCCL_SYMM_MEM=0",
     {{kCertain, kAnywhere, "graph_pool_id is not set"}}},
    {"allocator-unsupported",
     "the framework's allocator needs a CUDA feature that the GPU lacks",
     "run under nccl-gate, or drop expandable_segments and backend:cudaMallocAsync from "
     "PYTORCH_CUDA_ALLOC_CONF",
     {{kCertain, kAnywhere, "does not support CUDA Virtual Memory Management"},
      {kLikely, kAnywhere, "CUDA driver error: operation not supported"},
      {kLikely, kAnywhere, "operation not supported|CUDA_ERROR_NOT_SUPPORTED",
       "cudaMallocAsync|cuMem|llocator", "Cuda failure"}}},
    {"topology-file-unfit",
     "a topology or graph file is missing, malformed or not made for this host",
     "correct or unset NCCL_TOPO_FILE and NCCL_GRAPH_FILE, also in /etc/nccl.conf",
     {{kCertain, kAnywhere,
       "XML Import Channel|Could not open XML graph file|XML Topology has wrong version|"
       "XML Graph has wrong version|XML Parse : |XML Parse error|XML Mismatch :"},
      {kLikely, kAnywhere, "Attribute ",
       "of node cpu not found|of node gpu not found|"
       "of node pci not found|of node net not found"},
      {kLikely, kAnywhere, "Could not find any local path from gpu"},
      {.certainty = kLikely,
       .site = kAnywhere,
       .key = "too many XML nodes|too many XML subnodes|XML parser is limited to|"
              "too many Topo links|tried to create too many nodes of type",
       .remedy = "the topology overflows NCCL's tables: unset NCCL_TOPO_FILE, name fewer NICs in "
                 "NCCL_IB_HCA, or install a newer NCCL"}}},
    {"pci-tree-hidden",
     "NCCL cannot find a GPU in /sys, as in some sandboxes and virtual machines",
     "mount the host's /sys, install a newer NCCL, or describe the host in NCCL_TOPO_FILE",
     {{kLikely, kAnywhere, "Could not find real path of /sys/class/pci_bus"},
      {kLikely, kAnywhere, "could not find CPU close to GPU"}}},
    {"rdma-gid-wrong",
     "the RoCE address (GID) that NCCL uses is empty or wrong",
     "from NCCL 2.21 unset NCCL_IB_GID_INDEX; before, set it to the RoCE v2 entry of show_gids. "
     "Name in NCCL_IB_HCA only NICs that have an address",
     {{kCertain, kAnywhere, "Call to ibv_modify_qp failed", "local GID ::,"},
      {kLikely, kAnywhere, "Call to ibv_modify_qp failed",
       "Invalid argument|No data available|No such device|Network is unreachable|"
       "Cannot assign requested address"},
      {kLikely, kAnywhere, "Call to ibv_query_gid failed|failed in ncclIbRoceGetVersionNum"}}},
    {"rdma-unreachable",
     "the RDMA NICs cannot reach each other",
     "test the pair with ib_write_bw, and check routes, GID and flow control; where rails are "
     "separate set NCCL_CROSS_NIC=0; NCCL_IB_DISABLE=1 falls back to sockets",
     {// Status 12 is a timeout, which a wrong GID and a dead peer give too.
      {kLikely, kAnywhere, kCompletion, "error 12,|status=12 |RETRY_EXC_ERR(12)"},
      {kLikely, kAnywhere, "Call to ibv_modify_qp failed", "Connection timed out|No route to host"},
      {kLikely, kAnywhere, "Request completed with error|completed with error. RC",
       "Unresponsive|Unreachable|unreachable|unresponsive|UNDELIVERABLE|RC: 110|RC: 113"}}},
    {"rdma-nic-fault",
     "an RDMA NIC failed, or cannot do what NCCL needs",
     "read the NIC's lines in dmesg, then reset it, update its firmware or leave it out of "
     "NCCL_IB_HCA",
     {{kLikely, kAnywhere, "local catastrophic error|async fatal event: ", {}, "work queue"},
      {kLikely, kAnywhere, "Call to ibv_create_cq|Call to ibv_create_qp|Call to ibv_alloc_pd",
       "Invalid argument|not supported|not implemented|Input/output error"},
      FromKernel(kLikely, "device's health compromised|Failed to process command ", "mlx5|efa"),
      // The port may be one that the job does not use.
      {.certainty = kLikelyEffect,
       .site = kAnywhere,
       .key = "Got async event|Got non-fatal async event|Got async error event",
       .detail = "port error",
       .remedy = "that NIC's port went down: check ibstat, its cable and the switch's log"}}},
    {"rdma-nics-mixed",
     "NCCL uses RDMA NICs that do not fit together, such as InfiniBand and RoCE",
     "name NICs of one kind, and as many on every host, in NCCL_IB_HCA",
     {{kCertain, kAnywhere,
       "Attempted to connect incompatible devices|Attempted to merge incompatible devices|"
       "device is incompatible with the local|devices with different link_layer|"
       "together with different link_layer|Detected mixed local Net device counts"},
      {kLikely, kAnywhere, "has a different number of devices="}}},
    {"gpudirect-rdma-broken",
     "the NIC cannot use GPU memory",
     "turn PCIe ACS off on bare metal and load nvidia-peermem, or set NCCL_NET_GDR_LEVEL=LOC, "
     "which is slower",
     {{kLikely, kAnywhere, kCompletion, "error 4,|status=4 |LOC_PROT_ERR(4)"},
      {kLikely, kAnywhere, "ibv_reg_dmabuf_mr failed|mlx5dv_reg_dmabuf_mr failed"},
      {kLikely, kAnywhere, kRegistration, "Bad address|Invalid argument|Operation not supported"}}},
    {"net-unavailable",
     "the network that NCCL should use is absent or does not start",
     "unset NCCL_NET, or supply what it needs: the plugin, or libibverbs and /dev/infiniband",
     {{kCertain, kAnywhere, "Error: network ", " not found."},
      {kCertain, kAnywhere, "Failed to initialize any NET plugin"},
      {kLikely, kAnywhere, "Network returned 0 device"},
      {kLikely, kAnywhere,
       "NET/OFI Couldn't open|NET/OFI Creating new endpoint|NET/OFI Unable to allocate"},
      // NCCL does without a device that it cannot open.
      {kLikelyEffect, kAnywhere, "NET/IB : Unable to open device|Call to ibv_open_device failed"}}},
    {"release-bug",
     "this release of NCCL has a bug that a later one fixes",
     "install a newer NCCL",
     {{kLikely,
       kAnywhere,
       "Could not find NET with id",
       {},
       {},
       nccl::since::kSoundNicFusion,
       "install NCCL 2.27 or later, whose fusion of NICs is corrected"},
      // Some builds fail on a NIC that is not a PCI device.
      {kLikely, kAnywhere, "Attribute busid of node nic not found"},
      {kLikely,
       kAnywhere,
       "UDS: Binding to socket",
       {},
       {},
       nccl::since::kSoundSplitSockets,
       "install NCCL 2.20.5 or later"},
      // A barrier's four bytes overtook the connection data.
      {kLikely,
       kAnywhere,
       "Message truncated : received",
       "instead of 4 ",
       {},
       nccl::since::kOrderedBootstrap,
       "install NCCL 2.21.5 or later",
       true},
      {kLikely,
       kAnywhere,
       "Failed to find reverse path from remNode|KV Convert to int|does not loop back to start",
       {},
       {},
       nccl::kOldestSupported}}},
    {"library-shadowed",
     "an older libnccl is loaded than the program was built for",
     "remove the older copy, or take its folder out of LD_LIBRARY_PATH and LD_PRELOAD; with pip, "
     "install the nvidia-nccl release that the framework requires, and only one",
     {{kCertain, kAnywhere, "undefined symbol: nccl", {}, "Plugin|ncclNet_|ncclCollNet_|ncclGate"},
      {kLikely, kAnywhere, "Invalid config blocking attribute"}}},
    {"library-missing",
     "the program finds no libnccl",
     "install NCCL (pip install nvidia-nccl-cu12), or add its folder to LD_LIBRARY_PATH",
     {{kLikely, kAnywhere,
       "libnccl.so.2: cannot open shared object|libnccl.so: cannot open shared object|"
       "Failed to load NCCL library|Unable to load NCCL library"},
      {.certainty = kCertain,
       .site = kAnywhere,
       .key = "Distributed package doesn't have NCCL built in",
       .remedy = "install a CUDA build of PyTorch for Linux, or use the gloo backend"}}},
    {"fabric-manager-down",
     "Fabric Manager is stopped, or its version is not the driver's",
     "start nvidia-fabricmanager on the host, in exactly the driver's version",
     {{kCertain,
       kAnywhere,
       "system not yet initialized|CUDA_ERROR_SYSTEM_NOT_READY|"
       "cudaErrorSystemNotReady",
       {},
       "NVLink SHARP|multicast"}}},
    {"driver-mismatched",
     "libcuda.so.1 does not match the driver in the kernel",
     "restart the host if the driver was upgraded; in a container take /usr/local/cuda/compat out "
     "of the library path",
     {{kCertain, kAnywhere,
       "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH|CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE|"
       "unsupported display driver / cuda driver combination|forward compatibility was "
       "attempted"}}},
    {"gpu-memory-full",
     "the GPU has no memory left",
     "lower the framework's share (vLLM: --gpu-memory-utilization) or the batch size, and stop "
     "other users of the GPU: NCCL allocates outside the framework's pool",
     {// Host memory and multicast give this error too.
      {kLikely, kAnywhere, kCuda, "out of memory"},
      // A program may catch these and go on.
      {kLikely,
       kAnywhere,
       "CUDA out of memory|CUDA_ERROR_OUT_OF_MEMORY|cudaErrorMemoryAllocation|"
       "CUBLAS_STATUS_ALLOC_FAILED|CUDNN_STATUS_ALLOC_FAILED|"
       "OutOfMemoryError: Allocation on device|RESOURCE_EXHAUSTED: Out of memory|"
       "OOM when allocating tensor|Out of memory error on GPU|Prefill out of memory|"
       "No available memory for the cache blocks|is less than desired GPU memory utilization",
       {},
       kAbsurdSize},
      {kLikely, kAnywhere, ": out of memory|'out of memory'|(out of memory)",
       "CUDA|Cuda|cuda|CUresult|cuMem", "Cuda failure|cudaHost|MallocHost|HostAlloc"},
      {kLikely, kAnywhere, "CUresult error", "result=2 "},
      {kLikely, kAnywhere, "Test CUDA failure|CUDA IPC handle|failed to peer with device",
       "out of memory"},
      // NCCL says this after any failure of an allocation.
      {kLikelyEffect, kAnywhere, "Failed to CUDA calloc|Failed to CUDA malloc"}}},
    {"host-memory-full",
     "the host, or the job's cgroup, has no memory left",
     "give the job more memory (Slurm: --mem; Kubernetes: limits.memory), or use less of it",
     {{kCertain,
       kAnywhere,
       "oom-kill event|oom_kill event|OOMKilled|"
       "killed due to the node running low on memory",
       {},
       "OOMKilled\": false"},
      FromKernel(kCertain, "ut of memory: Killed process|ut of memory: Kill process"),
      {kLikely, kAnywhere, "srun: error: ", ": Out Of Memory"},
      {kLikely, kAnywhere,
       "Failed to malloc |Failed to CUDA host alloc|killed due to memory pressure|"
       "Exceeded job memory limit|TERM_MEMLIMIT"},
      {kLikely, kAnywhere,
       "DefaultCPUAllocator: can't allocate|DefaultCPUAllocator: not enough|"
       "[Errno 12] Cannot allocate memory|MemoryError: Unable to allocate|RayOutOfMemoryError"},
      {kLikely, kAnywhere, "std::bad_alloc", "what()|Error", "CUDA|cuda|out_of_memory"},
      {kLikely, kAnywhere, "unable to mmap ", "Cannot allocate memory"},
      // No launcher kills a data loader's workers, so it was the kernel.
      {kLikely, kAnywhere, "is killed by signal: Killed"}}},
    {"storage-failed",
     "a file system is full, over its quota or failing",
     "check the space, the quota and the mount where the job writes its checkpoints, caches and "
     "logs",
     {{kLikely,
       kAnywhere,
       "[Errno 28] No space left|Disk quota exceeded|(os error 28)|kind: StorageFull|"
       "PytorchStreamWriter failed writing|] . unexpected pos ",
       {},
       "/dev/shm|/psm_|shared memory"},
      {kLikely, kAnywhere,
       "[Errno 5] Input/output error|[Errno 116] Stale file handle|"
       "[Errno 30] Read-only file system|[Errno 108] Cannot send after transport"},
      // A socket gives this too, but has no path.
      {kLikely, kAnywhere, "[Errno 107] Transport endpoint is not connected: '"}}},
    {"gpu-index-wrong",
     "a rank selects a GPU that it cannot see",
     "start no more ranks on a host than it has GPUs, and select by local rank within "
     "CUDA_VISIBLE_DEVICES",
     {{kLikely, kAnywhere, "CUDA error: invalid device ordinal"},
      {kLikely, kAnywhere, "Cuda failure|Test CUDA failure", "invalid device ordinal"},
      {kLikely, kAnywhere, "device >= 0 && device < num_gpus"}}},
    {"forked-after-cuda",
     "a process was forked after its parent had started CUDA",
     "start the workers with spawn (vLLM: VLLM_WORKER_MULTIPROC_METHOD=spawn)",
     {{kCertain, kAnywhere, "Cannot re-initialize CUDA in forked subprocess"}}},
    {"gpu-busy",
     "another process holds a GPU that is in exclusive mode",
     "stop that process, give each rank its own GPU, or run nvidia-smi -c DEFAULT",
     {{kLikely, kAnywhere, "busy or unavailable", "CUDA-capable device"}}},
    {"gpu-fault",
     "a GPU or an NVLink failed",
     "look for Xid lines in dmesg, then reset the GPU (nvidia-smi -r) or drain the host",
     {{kCertain, kAnywhere,
       "uncorrectable ECC error|uncorrectable NVLink error|GPU is lost|"
       "CUDA_ERROR_ECC_UNCORRECTABLE|CUDA_ERROR_NVLINK_UNCORRECTABLE|cudaErrorECCUncorrectable|"
       "cudaErrorNvlinkUncorrectable"},
      {kLikely, kAnywhere, "Unable to determine the device handle for|GPU requires reset"},
      // `explain` has a table of its own for Xid lines.
      FromKernel(kCertain, "fallen off the bus", {}, "NVRM: Xid"),
      FromKernel(kLikely, "SXid (PCI:", ", Fatal"),
      // A rank gets this when its peer's memory goes away, too.
      {kLikelyEffect, kAnywhere, "Invalid access of peer GPU memory over nvlink"}}},
    {"kernel-fault",
     "a kernel faulted, which fails every later CUDA call of its process, NCCL's too",
     "find the kernel with CUDA_LAUNCH_BLOCKING=1 or compute-sanitizer; if it is NCCL's, run "
     "`nccl-gate doctor --search`",
     {{kLikely, kAnywhere,
       "CUDA_ERROR_ILLEGAL_ADDRESS|an illegal memory access was encountered|device-side assert "
       "triggered|an illegal instruction was encountered|unspecified launch failure"},
      {kLikely, kAnywhere,
       "cudaErrorIllegalAddress|cudaErrorIllegalInstruction|cudaErrorLaunchFailure|"
       "cudaErrorAssert|cudaErrorMisalignedAddress|CUDA_ERROR_LAUNCH_FAILED|"
       "CUDA_ERROR_ILLEGAL_INSTRUCTION|CUDA_ERROR_MISALIGNED_ADDRESS|CUDA_ERROR_ASSERT"},
      {kLikely, kAnywhere,
       "the launch timed out and was terminated|misaligned address|hardware stack error|"
       "invalid program counter|not supported on global/shared address space",
       "CUDA|Cuda"},
      // What a kernel prints as its assertion fails.
      {kLikely, kAnywhere, "], thread: [", "] Assertion "}}},
    {"gloo-interface",
     "Gloo uses an interface that is absent or reaches no other host",
     "set GLOO_SOCKET_IFNAME on each host to an interface that the others can reach",
     {{kCertain, kAnywhere, "Unable to find address for|Unable to find interface for"},
      {kLikely, kAnywhere, "connectFullMesh failed", {}, "closed by peer|reset by peer"},
      {kLikely, kAnywhere, "connect [127.|remote=[127.", "refused|timed out|SO_ERROR"},
      {kLikely, kAnywhere, "gloo/transport/tcp/pair.cc", "] connect ["},
      {kLikely, kAnywhere, "ss1.ss_family == ss2.ss_family"}}},
    {"port-in-use",
     "a port that the job needs is taken",
     "choose another MASTER_PORT (torchrun --master-port), or stop the job that holds it",
     {{kCertain, kAnywhere, "EADDRINUSE", "server socket"},
      // Launchers on one host compete for the port, and those that lose say this and go on.
      {kLikely, kAnywhere, "server socket has failed to listen|EADDRINUSE"},
      {kLikely, kAnywhere, "RuntimeError: Address already in use"},
      {.certainty = kCertain,
       .site = kAnywhere,
       .key = "Call to bind failed",
       .detail = "Address already in use",
       .remedy = "widen net.ipv4.ip_local_port_range, or change the port in NCCL_COMM_ID"}}},
    {"store-unreachable",
     "a rank cannot reach the address at which the ranks meet",
     "check that rank 0 runs, that MASTER_ADDR resolves to it on every host, and that no firewall "
     "blocks MASTER_PORT",
     {// The store lives in rank 0, so it also goes when that fails.
      {kLikelyEffect, kAnywhere,
       "client socket has timed out after|client socket has failed to connect to any|"
       "RuntimeError: connect() timed out|connection to the C10d store has failed"},
      // A launcher that misses a heartbeat has reached it before, and goes on.
      {kLikelyEffect, kAnywhere, "RendezvousConnectionError", {}, "keep-alive heartbeat"},
      {kLikelyEffect, kAnywhere, "client socket has failed to connect to [", "No route to host"},
      {kLikelyEffect, kAnywhere, "The IPv4 network addresses of", "cannot be retrieved"}}},
    {"open-files-low",
     "the process has run out of file descriptors",
     "raise the limit (ulimit -n 65536; docker run --ulimit nofile=65536)",
     {{kCertain, kAnywhere, "Too many open files", "Call to |ocket|shared memory|ccept failed"},
      // A process at the limit gets a message without the descriptors that were sent with it.
      {kLikely, kAnywhere, "Too many open files|received 0 items of ancdata"}}},
    {"thread-limit-low",
     "the process can start no more threads",
     "raise the limit (ulimit -u; docker run --pids-limit), or use fewer workers and a lower "
     "OMP_NUM_THREADS",
     {{kLikely, kAnywhere, "Error: can't start new thread|libgomp: Thread creation failed"},
      {kLikely, kAnywhere, "pthread_create failed|pthread_create() failed|fork: retry: ",
       "Resource temporarily unavailable"}}},
    {"bad-setting",
     "NCCL cannot run with one of its settings",
     "correct or unset the setting, usually NCCL_ALGO or NCCL_PROTO; `nccl-gate doctor` names it",
     {{kCertain, kAnywhere,
       "Unrecognized element token|Unrecognized prefix token|Invalid NCCL_COMM_ID|"
       "All entries except the first must have a prefix|Could not force merge NICs"},
      {kLikely, kAnywhere, "o algorithm/protocol available"}}},
    {"rank-out-of-range",
     "a rank's number is not below the job's size",
     "number the ranks from 0, and give each the job's whole size (RANK and WORLD_SIZE)",
     {{kCertain, kAnywhere, "Invalid rank requested|Invalid device count requested"}}},
    {"bad-argument",
     "the program gave NCCL a buffer, root or stream that it cannot use",
     "select each rank's GPU before allocating its buffers, and check the call that the warning "
     "names",
     {{kCertain, kAnywhere,
       "mismatchs with NCCL device|(root should be in the 0..|"
       "mixing different streams within a group|Streams given to a communicator within a NCCL "
       "group"},
      {kLikely, kAnywhere, "buff is not a valid pointer|comm argument is NULL"},
      // PyTorch checks these before it calls NCCL.
      {kLikely, kAnywhere,
       "Error: Tensors must be CUDA and dense|Error: Tensors must be contiguous|"
       "No backend type associated with device type cpu"}}},
    {"ddp-unused-parameters",
     "a step left some parameters without a gradient, so DistributedDataParallel could not reduce "
     "them",
     "use or freeze those parameters on every rank, or pass find_unused_parameters=True; "
     "TORCH_DISTRIBUTED_DEBUG=DETAIL names them",
     {{kLikely, kAnywhere,
       "Expected to have finished reduction in the prior iteration|"
       "has parameters that were not used in producing the loss"}}},
    {"loss-not-finite",
     "the trainer stopped at a loss or a gradient that is NaN or infinite",
     "look at that step's data, the learning rate and the precision (bf16 in place of fp16); if it "
     "is always one GPU's, test that GPU",
     {{kLikely,
       kAnywhere,
       "found NaN in local |found Inf in local |loss scale already at minimum|"
       "Minimum loss scale reached|Loss became infinite or NaN|"
       "FloatingPointError: gradients are Nan/Inf|Loss is nan, stopping training|"
       "Loss is inf, stopping training",
       {},
       "raise |assert |message=\""}}},
    // `explain` has a reader of its own for exceptions.
    {"program-error", "the program raised an exception of its own, which is no failure of NCCL's",
     "mend what that traceback shows; the other ranks' errors and timeouts are only its effects"},
    {"ranks-differ",
     "the ranks have different releases of NCCL, settings or networks",
     "give every rank the same NCCL, network and NCCL_* settings",
     {{kCertain, kAnywhere, "Mismatched NCCL version|NCCL version mismatch with remote peer"},
      {kCertain, kAnywhere, "socketFinalizeAccept", "wrong type"},
      {.certainty = kCertain,
       .site = kAnywhere,
       .key = "mismatch in info from procs|mismatch in rank count from procs|"
              "ranks has already checked in",
       .remedy =
           "give every rank the same NCCL and the same number of ranks, and a rank of its own"},
      {kLikely, kAnywhere, "Message truncated : received"}}},
    {"collective-mismatch",
     "the ranks call different collectives, or with different sizes",
     "compare the ranks' calls, with TORCH_DISTRIBUTED_DEBUG=DETAIL or NCCL_DEBUG=INFO and "
     "NCCL_DEBUG_SUBSYS=COLL",
     {{kCertain, kAnywhere, "Detected mismatch between collectives|Mismatched collective detected"},
      // The checks of DDP, FSDP, DeepSpeed, Accelerate, fairseq and Horovod. Transfers that corrupt
      // data fail them too.
      {kLikely, kAnywhere,
       "DDP expects same model across all ranks|appears not to match sizes of the same param|"
       "appears not to match strides of the same param|Forward order differs across ranks|"
       "disagreement between rank0 and rank|Detected a disagreement on list|"
       "Cannot apply desired operation due to shape mismatches|workers have fallen out of sync|"
       "Mismatched data types: One rank|Mismatched collective operations: One|"
       "Mismatched MPI operations: One| tensor shapes: One rank"},
      {kLikelyEffect, kAnywhere, kAbsurdSize},
      // Ranks whose settings differ cut one collective into different pieces.
      {kLikelyEffect, kAnywhere,
       "collective mismatch error|message truncated : receiving|"
       "op.preamble.length <= op.nbytes"}}},
    {"rank-missing",
     "a rank never joined",
     "read that rank's log, and check the job's size and the address at which the ranks meet",
     {{kCertainEffect, kAnywhere, "clients joined|Timed out initializing process group in store"},
      {kLikelyEffect,
       kAnywhere,
       "ncclUniqueId from [0]",
       {},
       "reset by peer|Broken pipe|failed to recv|Failed to recv|closed"},
      {kLikelyEffect, kAnywhere,
       "RendezvousTimeoutError|failed to pass monitoredBarrier|"
       "waitForInput: socket|wait timeout after |RuntimeError: Socket Timeout|"
       "DistStoreError: Socket Timeout"}}},
    {"rank-lost",
     "a rank died, or its link did",
     "read the log of the first rank to fail, and its host's dmesg if it was killed",
     {{kLikely, kAnywhere,
       "(exitcode: -9)|exitcode : -9 |signal 9 (Killed)|terminated with signal SIGKILL|"
       "return code = -9|Signal 9 (SIGKILL) received|died with <Signals.SIGKILL|"
       "died, exit code: -9|terminated with code -9|signaled to shutdown with signal 9 "},
      {kLikely, kAnywhere, "srun: error: ", ": Killed"},
      // The shell's "run.sh: line 3: 4133 Killed python train.py".
      {kLikely, kAnywhere, " Killed python| Killed torchrun| Killed CUDA_VISIBLE", ": line "},
      {kLikelyEffect,
       kAnywhere,
       "remote process exited|Connection closed by remote peer|Connection closed by peer|"
       "Connection reset by peer|Broken pipe|ailed to recv, got 0 bytes",
       {},
       "HTTP|urllib|requests.|wandb"},
      {kLikelyEffect, kAnywhere, "gloo/transport/tcp/pair.cc",
       "] Read error|] Socket closed|] Socket unexpectedly closed"},
      // The words of Horovod, JAX, Ray, Open MPI and PyTorch for a peer that is gone.
      {kLikelyEffect, kAnywhere,
       "Horovod has been shut down|heartbeat timeout. This indicates|stopped sending heartbeats|"
       "has been marked dead because|lost communication with a remote daemon|"
       "reached monitoredBarrier, but received errors"},
      {kLikelyEffect, kAnywhere, "Call to recv |Call to send |Call to write ",
       "timed out|No route to host"},
      {kLikelyEffect, kAnywhere, kCompletion, "error 5,|status=5 |WR_FLUSH_ERR(5)"}}},
    {"rank-stalled", "a rank that is alive has not made the call that others wait in",
     "if this is no checkpoint or other long step, see where it is with `nccl-gate status "
     "--stacks` on its host"},
    {"collective-stuck", "every rank has made a call, and it does not move",
     "check that all ranks use their communicators in the same order and that no earlier kernel "
     "hangs, then check the links with `nccl-gate doctor --job`"},
    {"rank-slow", "one rank is nearly always the last to call, and the others wait for it",
     "compare its share of the work, its input, its CPU limit and its GPU's clocks with the "
     "others'"},
    {"job-ended",
     "the job was ended from outside: a time limit, preemption, a lost node or a signal",
     "raise the time limit or save checkpoints and requeue; the ranks' errors after this are only "
     "its effects",
     {{kCertainEffect, kAnywhere,
       "DUE TO TIME LIMIT|DUE TO PREEMPTION|DUE TO JOB REQUEUE|PBS: job killed: walltime|"
       "TERM_RUNLIMIT|TERM_PREEMPT|Job was active longer than specified deadline|"
       "Pod was active on the node longer than|Preempted by pod|Preempted by a pod|"
       "Preempted in order to|preempting to accommodate"},
      {.certainty = kCertainEffect,
       .site = kAnywhere,
       .key = "DUE TO NODE FAILURE|srun: error: Node failure on |in response to imminent node "
              "shutdown|The node was low on resource|actor is dead because its node has died",
       .remedy = "ask the scheduler what happened to that node (scontrol show node; kubectl "
                 "describe node), and requeue the job without it"},
      // A step is also cancelled when one of its tasks fails.
      {.certainty = kLikelyEffect,
       .site = kAnywhere,
       .key = " CANCELLED AT ",
       .detail = "*** JOB ",
       .unless = "DUE TO",
       .remedy = "see who cancelled it, with sacct -j JOB -o State%40"},
      // Ctrl-C is left out: people press it because the job hangs.
      {.certainty = kLikelyEffect,
       .site = kAnywhere,
       .key = "death signal, shutting down workers|SignalException: Process ",
       .detail = "Received 1 |SIGHUP|got signal: 1 ",
       .remedy = "its terminal closed; start it in tmux or under setsid, since torchrun takes "
                 "SIGHUP even under nohup"},
      {.certainty = kLikelyEffect,
       .site = kAnywhere,
       .key = "death signal, shutting down workers|SignalException: Process ",
       .detail = "Received 15 |SIGTERM|got signal: 15",
       .remedy = "ask the scheduler or the host's journal who sent the launcher SIGTERM"}}},
    {"nccl-crashed",
     "a process crashed inside NCCL",
     "install the newest NCCL, and run `nccl-gate doctor --search`; if it still crashes, report "
     "the backtrace to NVIDIA",
     {FromKernel(kLikely, " in libnccl.so", "segfault at|general protection|trap ")}},
    {"stray-connection",
     "something that is no rank of the job connected to a port of NCCL's",
     "keep scanners and metrics scrapers off the job's ports, and install NCCL 2.27.5 or later, "
     "which drops such connections",
     {// The first bytes of HTTP, SSH and TLS, as a little-endian number.
      {kLikelyEffect, kAnywhere, "socketFinalizeAccept: wrong magic",
       "20544547 !=|54534f50 !=|44414548 !=|4954504f !=|20495250 !=|2d485353 !=|010316 !="}}},
    {"link-degraded",
     "a PCIe link or an NVLink is narrower than it should be, down, or has errors",
     "reseat the card, its riser or its bridge, then reset the GPU; until then, transfers are "
     "slower",
     {FromKernel(kLikelyEffect, "PCIe Bus Error: severity=", "nvidia ")}},
    {"driver-unresponsive",
     "the driver crashes or hangs as it starts",
     "check nvidia-smi and the kernel's log (dmesg), then reload the driver or restart the host",
     {{kLikely, kAnywhere, "CUDA driver initialization failed|CUDA unknown error - this may be"}}},
    {"link-broken", "two hosts that work with others cannot work with each other",
     "check the firewall, the routes and the switch between them"},
    {"link-slow", "an all-reduce is slower than it should be",
     "check the link's speed and error counters, and run with NCCL_DEBUG=INFO to see which "
     "transport NCCL has chosen"},
    {"gpu-missing", "the machine has fewer GPUs than it should",
     "check nvidia-smi, CUDA_VISIBLE_DEVICES and the kernel's log (dmesg)"},
    {"self-test-failed", "a real all-reduce fails, for no cause the gate knows",
     "run `nccl-gate doctor --search`, or run the job with NCCL_DEBUG=INFO and give the log to "
     "`nccl-gate explain`"},
};

}  // namespace catalogue

using catalogue::kCatalogue;

}  // namespace nccl_gate
