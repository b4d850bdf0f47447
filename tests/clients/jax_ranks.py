"""A sum over two JAX processes. JAX opens NCCL itself, so only the env plugin reaches it."""

import os

import jax
import numpy
import two_ranks


def main(rank, port):
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    address = f"127.0.0.1:{port}"
    jax.distributed.initialize(
        address, 2, rank, local_device_ids=[0], coordinator_bind_address=address
    )
    values = numpy.arange(1 << 16, dtype=numpy.float32)
    try:
        total = jax.pmap(lambda share: jax.lax.psum(share, "ranks"), "ranks")((values + rank)[None])
        assert (numpy.asarray(total.addressable_shards[0].data) == 2 * values + 1).all()
    except Exception as error:
        # JAX's exit handler would wait minutes for the other rank.
        print(error, flush=True)
        os._exit(1)


if __name__ == "__main__":
    two_ranks.run(main)
