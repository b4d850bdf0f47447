"""Where the package's native files are."""

from pathlib import Path
from typing import Literal

LibraryKind = Literal["wrapper", "preload", "tuner", "net", "env", "allreduce", "allreduce-preload"]

_FILES = {
    "wrapper": "libnccl-gate.so",
    "preload": "libnccl-gate-preload.so",
    "tuner": "libnccl-tuner-gate.so",
    "net": "libnccl-net-gate.so",
    "env": "libnccl-env-gate.so",
    "allreduce": "libnccl-gate-allreduce.so",
    "allreduce-preload": "libnccl-gate-allreduce-preload.so",
}


def prefix() -> Path:
    """The directory with bin/, include/ and lib/; it serves as CMAKE_PREFIX_PATH."""
    package = Path(__file__).absolute().parent
    # `nccl-gate run` brings a copy of the package that lies inside the tree.
    is_inside = package.parts[-4:-1] == ("share", "nccl-gate", "python")
    return package.parents[3] if is_inside else package


def command_path() -> Path:
    """The native `nccl-gate` command."""
    return prefix() / "bin" / "nccl-gate"


def library_path(kind: LibraryKind = "wrapper") -> Path:
    """The library to open in NCCL's place, to preload, or to name as one of NCCL's plugins."""
    if kind not in _FILES:
        raise ValueError(f"no library {kind!r}; choose from {', '.join(_FILES)}")
    return prefix() / "lib" / _FILES[kind]
