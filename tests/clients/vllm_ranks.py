"""vLLM's own pynccl, from the unpacked release in argv[1], then a PyTorch communicator."""

import importlib
import sys
from pathlib import Path
from types import ModuleType
from unittest import mock

import torch
import torch.distributed as dist
import torch_ranks
import two_ranks


def import_pynccl(release):
    """The rest of vLLM needs a whole installation, so mocks stand in for it."""
    for name in ("vllm", "vllm.utils", "vllm.distributed", "vllm.distributed.device_communicators"):
        sys.modules[name] = ModuleType(name)
        sys.modules[name].__path__ = [str(Path(release, *name.split(".")))]
    platforms = mock.Mock()
    platforms.current_platform.is_rocm.return_value = False
    sys.modules.update(
        {
            "vllm.logger": mock.Mock(),
            "vllm.platforms": platforms,
            "vllm.distributed.utils": mock.Mock(StatelessProcessGroup=type("Unused", (), {})),
            "vllm.utils.torch_utils": mock.Mock(current_stream=torch.cuda.current_stream),
        }
    )
    return importlib.import_module("vllm.distributed.device_communicators.pynccl")


def main(rank, port):
    dist.init_process_group("gloo", init_method=f"tcp://127.0.0.1:{port}", rank=rank, world_size=2)
    communicator = import_pynccl(sys.argv[1]).PyNcclCommunicator(dist.group.WORLD, 0)
    # It disables itself, silently, if a symbol is missing.
    assert not communicator.disabled
    values = torch.arange(1 << 16, dtype=torch.float32, device="cuda")
    assert torch.equal(communicator.all_reduce(values + rank), 2 * values + 1)

    torch_ranks.check_collectives(rank, dist.new_group(backend="nccl"))
    maps = Path("/proc/self/maps").read_text().splitlines()
    assert len({line.split()[-1] for line in maps if "libnccl.so" in line}) == 1
    dist.destroy_process_group()


if __name__ == "__main__":
    two_ranks.run(main)
