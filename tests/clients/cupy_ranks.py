"""An all-reduce through CuPy's NCCL binding."""

import time
from multiprocessing.connection import Client, Listener

import cupy
import two_ranks
from cupy.cuda import nccl


def share_id(rank, port):
    if rank == 0:
        unique_id = nccl.get_unique_id()
        with Listener(("127.0.0.1", port)) as listener:
            listener.accept().send(unique_id)
        return unique_id
    while True:
        try:
            return Client(("127.0.0.1", port)).recv()
        except ConnectionRefusedError:
            time.sleep(0.05)


def main(rank, port):
    values = cupy.arange(1 << 16, dtype=cupy.float32)
    total = values + rank
    communicator = nccl.NcclCommunicator(2, share_id(rank, port), rank)
    communicator.allReduce(
        total.data.ptr, total.data.ptr, total.size, nccl.NCCL_FLOAT32, nccl.NCCL_SUM, 0
    )
    assert (total == 2 * values + 1).all()
    communicator.destroy()


if __name__ == "__main__":
    two_ranks.run(main)
