"""gpu_rank.py NCCL RANK ID_FILE BYTES...: one of two ranks on GPU 0, doing checked all-reduces."""

import array
import ctypes
import sys
import time
from pathlib import Path

FLOAT32, SUM = 7, 0


class UniqueId(ctypes.Structure):
    _fields_ = [("bytes", ctypes.c_ubyte * 128)]


def check(result):
    if result != 0:
        raise RuntimeError(f"error {result}")


def share_id(nccl, rank, path):
    if rank == 0:
        unique_id = UniqueId()
        check(nccl.ncclGetUniqueId(ctypes.byref(unique_id)))
        draft = path.with_suffix(".draft")
        draft.write_bytes(bytes(unique_id))
        draft.rename(path)
    while not path.exists():
        time.sleep(0.01)
    return UniqueId.from_buffer_copy(path.read_bytes())


def all_reduce(cuda, nccl, comm, rank, size):
    count = size // 4
    values = array.array("f", [rank + 1]) * count
    host = ctypes.c_void_p(values.buffer_info()[0])
    device = ctypes.c_void_p()
    check(cuda.cuMemAlloc_v2(ctypes.byref(device), ctypes.c_size_t(size)))
    check(cuda.cuMemcpyHtoD_v2(device, host, ctypes.c_size_t(size)))
    check(nccl.ncclAllReduce(device, device, ctypes.c_size_t(count), FLOAT32, SUM, comm, None))
    check(cuda.cuMemcpyDtoH_v2(host, device, ctypes.c_size_t(size)))
    if values.count(3) != count:
        raise RuntimeError(f"wrong sum at {size} bytes")


def main(library, rank, id_file, *sizes):
    cuda = ctypes.CDLL("libcuda.so.1")
    nccl = ctypes.CDLL(library)
    context, comm = ctypes.c_void_p(), ctypes.c_void_p()
    check(cuda.cuInit(0))
    check(cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0))
    check(cuda.cuCtxSetCurrent(context))
    unique_id = share_id(nccl, int(rank), Path(id_file))
    check(nccl.ncclCommInitRank(ctypes.byref(comm), 2, unique_id, int(rank)))
    for size in sizes:
        all_reduce(cuda, nccl, comm, int(rank), int(size))
    check(nccl.ncclCommDestroy(comm))


if __name__ == "__main__":
    main(*sys.argv[1:])
