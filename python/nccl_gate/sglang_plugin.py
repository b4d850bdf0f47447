"""The entry point for `sglang.srt.plugins`. SGLang runs it in each of its processes."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Iterator
from typing import Any

from . import _bypasses, _framework
from ._bypasses import Switch
from ._hooks import harmless, wrap
from ._support import mode

# Each argument of the server, the value that turns its path off, and what that path needs.
_ARGUMENTS = (
    ("disable_custom_all_reduce", True, _bypasses.CUSTOM_ALL_REDUCE),
    ("enable_mscclpp", False, _bypasses.CUSTOM_ALL_REDUCE),
    ("enable_torch_symm_mem", False, _bypasses.TORCH_SYMMETRIC_MEMORY),
    ("enable_symm_mem", False, _bypasses.NCCL_SYMMETRIC_MEMORY),
    ("enforce_disable_flashinfer_allreduce_fusion", True, _bypasses.FLASHINFER),
)


def _switches(args: Any) -> Iterator[Switch]:
    for name, off, needs in _ARGUMENTS:
        if bool(getattr(args, name, off)) != off:
            flag = f"--{name.replace('_', '-')}"
            turn_off = functools.partial(setattr, args, name, off)
            yield Switch(flag if off else f"{flag} to off", needs, turn_off)


def _used_gpus(args: Any) -> range:
    count = args.tp_size * args.pp_size * args.dp_size
    return range(args.base_gpu_id, args.base_gpu_id + count * args.gpu_id_step, args.gpu_id_step)


def _turn_off_bypasses(args: Any) -> None:
    # A worker's copy of the arguments is resolved already, with these changes in it.
    if args.tp_size > 1 and not getattr(args, "_resolution_finished", False):
        _bypasses.turn_off_what_cannot_work(_switches(args), _used_gpus(args), args.nnodes > 1)


def register() -> None:
    if mode() == "off":
        return
    _framework.install(
        "sglang.srt.distributed.device_communicators.pynccl_wrapper", "SGLANG_NCCL_SO_PATH"
    )
    what = "check SGLang's own collectives"
    with harmless(what):
        arguments = importlib.import_module("sglang.srt.server_args").ServerArgs
        # Either is the last moment before SGLang derives other settings from these.
        method = "resolve_once" if hasattr(arguments, "resolve_once") else "__post_init__"
        wrap(arguments, method, what, _turn_off_bypasses)
