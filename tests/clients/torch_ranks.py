"""Plain torch.distributed collectives on two ranks. With --split, on a split communicator too."""

import sys

import torch
import torch.distributed as dist
import two_ranks


def check_collectives(rank, group=None):
    values = torch.arange(1 << 16, dtype=torch.float32, device="cuda")
    total = values + rank
    dist.all_reduce(total, group=group)
    assert torch.equal(total, 2 * values + 1)

    gathered = torch.empty(2 * len(values), device="cuda")
    dist.all_gather_into_tensor(gathered, values + rank, group=group)
    assert torch.equal(gathered, torch.cat([values, values + 1]))

    share = torch.empty_like(values)
    dist.reduce_scatter_tensor(share, gathered, group=group)
    assert torch.equal(share, 2 * (values + rank))

    dist.broadcast(share, src=1, group=group)
    assert torch.equal(share, 2 * (values + 1))


def main(rank, port):
    split = "--split" in sys.argv
    dist.init_process_group(
        "nccl",
        init_method=f"tcp://127.0.0.1:{port}",
        rank=rank,
        world_size=2,
        device_id=torch.device("cuda", 0) if split else None,
    )
    check_collectives(rank)
    if split:
        check_collectives(rank, dist.split_group(split_ranks=[[0, 1]]))
    dist.destroy_process_group()


if __name__ == "__main__":
    two_ranks.run(main)
