"""Puts the gate between a serving framework and NCCL."""

import importlib
import os

from . import _gate, _nccl
from ._hooks import harmless, wrap
from ._paths import library_path
from ._support import log

_WHAT = "put the gate in"


def _route_through_gate(variable: str) -> None:
    if not _nccl.is_loaded():
        return  # Another vendor's GPUs.
    chosen = os.environ.get(variable, "")
    if os.path.basename(chosen) == library_path().name:
        return
    if chosen and not _nccl.is_loaded(chosen):
        log(
            f"{variable} names a second NCCL, which stays outside the gate; unset it, and use "
            f"NCCL_GATE_LIBRARY={chosen} nccl-gate run"
        )
        return
    # Load it first: a framework that cannot load this path quietly runs without its NCCL calls.
    _gate.wrapper()
    os.environ[variable] = str(library_path())


def _prepare_for_pytorch() -> None:
    if _nccl.is_loaded():
        _gate.enable()


def install(wrapper_module: str, variable: str) -> None:
    """Arrange for the framework's own communicators, and PyTorch's, to use the gate.

    Both steps wait for the process that communicates. By then a worker has its final GPUs and
    settings, and `variable` does not reach a launcher that would copy this host's path to others.
    """
    with harmless(_WHAT):
        distributed = importlib.import_module("torch.distributed")
        wrap(distributed, "init_process_group", _WHAT, lambda _: _prepare_for_pytorch())
    with harmless(_WHAT):
        library = importlib.import_module(wrapper_module).NCCLLibrary
        wrap(library, "__init__", _WHAT, lambda _: _route_through_gate(variable))
