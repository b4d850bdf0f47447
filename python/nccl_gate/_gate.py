"""The C API of libnccl-gate.so."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import json
import subprocess
from pathlib import Path
from typing import Any, Literal

from . import _nccl
from ._paths import command_path, library_path
from ._support import log, mode

Verdict = Literal["healthy", "repaired", "unworkable", "inactive"]
_VERDICTS: tuple[Verdict, ...] = ("healthy", "repaired", "unworkable", "inactive")


class StrictRefusal(RuntimeError):
    """NCCL_GATE_MODE is `strict`, and NCCL cannot work here or the gate cannot be put in."""


@functools.cache
def wrapper_path() -> Path:
    """With the host all-reduce if a profile asks for it. Once loaded, the choice cannot change."""
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        chosen = subprocess.run(
            [command_path(), "library"], stdin=subprocess.DEVNULL, capture_output=True, timeout=10
        ).stdout
        if chosen.endswith(f"/{library_path('allreduce').name}\n".encode()):
            return library_path("allreduce")
    return library_path()


@functools.cache
def wrapper() -> ctypes.CDLL:
    """Needs NCCL loaded first, or the loader would choose one."""
    library = ctypes.CDLL(str(wrapper_path()))
    library.ncclGateGetReport.argtypes = [ctypes.c_char_p, ctypes.c_size_t]
    library.ncclGateGetReport.restype = ctypes.c_size_t
    return library


def enable() -> Verdict:
    """Probe this machine and repair the NCCL of this process.

    Call it in each rank, after setting NCCL's and CUDA's variables and before the first
    communicator. It imports PyTorch if that is installed, and starts no CUDA, so a fork may follow.
    Where there is no NCCL it says so and returns "inactive". It raises only StrictRefusal.
    """
    if mode() == "off":
        return "inactive"
    try:
        _nccl.load()
        verdict = _VERDICTS[int(wrapper().ncclGatePrepare())]
    except (ImportError, OSError, ValueError) as error:
        log(f"not enabled: {error}")
        verdict = "inactive"
    if mode() == "strict" and verdict in ("unworkable", "inactive"):
        raise StrictRefusal("NCCL_GATE_MODE=strict refuses to start; see the nccl-gate lines above")
    return verdict


def report() -> dict[str, Any] | None:
    """The JSON report of this process; None until the gate has examined the machine."""
    if not _nccl.is_loaded():
        return None
    size = 0
    while True:
        # Another thread can add a finding between two calls.
        buffer = ctypes.create_string_buffer(size + 1)
        length = wrapper().ncclGateGetReport(buffer, size + 1)
        if length <= size:
            return dict(json.loads(buffer.value)) if length else None
        size = length
