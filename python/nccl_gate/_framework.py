"""Puts the gate between a serving framework and NCCL."""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Callable
from typing import Any

from . import _gate, _hosts, _nccl, _plan
from ._hooks import harmless, replace, wrap
from ._paths import library_path
from ._support import log

_WHAT = "put the gate in"
_ALLOCATOR_VARIABLES = ("PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF")


_hooked: set[str] = set()


def _is_gate(path: str) -> bool:
    return os.path.basename(path) in (library_path().name, library_path("allreduce").name)


def _gate_in_place_of(chosen: str, variable: str) -> str | None:
    """The library to open where the framework would open `chosen`; None leaves that to it."""
    if not _nccl.is_loaded():
        return None  # Another vendor's GPUs.
    if _is_gate(chosen):
        return None
    if chosen and not _nccl.is_loaded(chosen):
        log(
            f"{variable} names a second NCCL, which stays outside the gate; you need to unset it, "
            f"and use NCCL_GATE_LIBRARY={chosen} nccl-gate run"
        )
        return None
    # Load it first: a framework that cannot load this path quietly runs without its NCCL calls.
    _gate.wrapper()
    return str(_gate.wrapper_path())


def _mend_allocator() -> None:
    """For a worker whose variables did not come from the front end, or were set after its plan."""

    def is_expandable() -> bool:
        values = (os.environ.get(name, "") for name in _ALLOCATOR_VARIABLES)
        return any("expandable_segments:True" in "".join(value.split()) for value in values)

    if not is_expandable():
        return
    _plan.carry_out({})
    torch = sys.modules["torch"]
    if not is_expandable() and torch.cuda.is_initialized():
        torch.cuda.memory._set_allocator_settings("expandable_segments:False")


def forget_variable_of_run(variable: str) -> None:
    """`nccl-gate run` sets it for a server that does not load the plugin. This one has."""
    is_under_run = "libnccl-gate" in os.environ.get("LD_PRELOAD", "")
    is_hooked = variable in _hooked and _nccl.is_loaded()
    if is_under_run and is_hooked and _is_gate(os.environ.get(variable, "")):
        del os.environ[variable]


def install(package: str, variable: str, find_in_rank: _plan.Finder) -> None:
    """Arrange for the framework's own communicators, and PyTorch's, to use the gate.

    Both steps wait for the process that communicates, which by then has its final GPUs and
    settings. `variable` is not set, since vLLM's is part of its compile-cache key. `package` is the
    framework's that has its groups and communicators.
    """

    def prepare(_: Any) -> None:
        if _nccl.is_loaded():
            _gate.enable()
            _mend_allocator()

    def join(_: Any) -> None:
        _hosts.join(f"{package}.parallel_state", find_in_rank)

    def open_gate(original: Callable[..., None], self: Any, /, *args: Any, **kwargs: Any) -> None:
        with harmless(_WHAT):
            given = args[0] if args else kwargs.get("so_file")
            if given is None or _nccl.is_loaded(given):
                if path := _gate_in_place_of(given or os.environ.get(variable, ""), variable):
                    kwargs.pop("so_file", None)
                    args = (path, *args[1:])
        original(self, *args, **kwargs)

    with harmless(_WHAT):
        distributed = importlib.import_module("torch.distributed")
        wrap(distributed, "init_process_group", _WHAT, prepare, join)
    with harmless(_WHAT):
        wrapper = importlib.import_module(f"{package}.device_communicators.pynccl_wrapper")
        replace(wrapper.NCCLLibrary, "__init__", open_gate)
        _hooked.add(variable)
