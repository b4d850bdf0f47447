"""Finds the NCCL that this process uses. The gate never chooses another."""

from __future__ import annotations

import ctypes
import importlib
import importlib.util
import os
import sys
from pathlib import Path

SONAME = "libnccl.so.2"


def is_loaded(name: str = SONAME) -> bool:
    """Whether opening `name` gives the NCCL that the process already has."""
    try:
        named = ctypes.CDLL(name, mode=os.RTLD_NOLOAD)
        return named._handle == ctypes.CDLL(SONAME, mode=os.RTLD_NOLOAD)._handle
    except OSError:
        return False


def _in_wheel() -> str | None:
    candidates = (Path(entry, "nvidia", "nccl", "lib", SONAME) for entry in sys.path)
    return next((str(path.absolute()) for path in candidates if os.path.isfile(path)), None)


def load() -> None:
    """Load NCCL unless that has happened. Raises OSError if there is none to load."""
    if is_loaded():
        return
    # Only PyTorch knows which NCCL it wants, and any that is loaded first would take its place.
    if "torch" in sys.modules or importlib.util.find_spec("torch"):
        importlib.import_module("torch")
        if not is_loaded():
            raise OSError(f"this build of PyTorch does not load {SONAME}")
    else:
        ctypes.CDLL(_in_wheel() or SONAME)
